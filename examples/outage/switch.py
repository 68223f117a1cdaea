"""Takes the mock's primary provider down, or brings it up."""

import argparse
import sys
from contextlib import closing
from http.client import HTTPConnection


def switch(state: str, port: int) -> str:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request({"down": "POST", "up": "DELETE"}[state], "/outage")
        return connection.getresponse().read().decode().strip('"\n')


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", choices=["down", "up"])
    parser.add_argument("port", type=int, nargs="?", default=8400)
    try:
        print(switch(**vars(parser.parse_args())))
    except ConnectionError:
        sys.exit("the mock provider is not running; start it with `make example`")
