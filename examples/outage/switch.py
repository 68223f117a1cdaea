"""Takes the mock's primary provider down, or brings it up.

python examples/outage/switch.py down|up [PORT]
"""

import sys
from contextlib import closing
from http.client import HTTPConnection


def switch(state: str, port: int | str = 8400) -> str:
    with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
        connection.request({"down": "POST", "up": "DELETE"}[state], "/outage")
        return connection.getresponse().read().decode().strip('"\n')


if __name__ == "__main__":
    print(switch(*sys.argv[1:]))
