"""python customers.py N: that many new customers each ask the app where an order is."""

import json
import sys
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from uuid import uuid4


def ask() -> str:
    with closing(HTTPConnection("127.0.0.1", 8000)) as app:
        app.request("POST", f"/{uuid4()}/say?text=Where+is+order+7")
        if (reply := app.getresponse()).status != 200:
            return f"got the status {reply.status}"
        return f"were answered by {json.load(reply)['model']}"


for outcome, count in Counter(ask() for _ in range(int(sys.argv[1]))).items():
    print(count, outcome)
