from email.utils import formatdate
from time import time

import pytest

from loopsteer.transport.retry import retry_after

NOON = "Sat, 02 Jan 2027 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3"}, 3),
        ({"retry-after": " 0.5 "}, 0.5),
        ({"Retry-After": "0"}, 0),
        ({"Retry-After": "3", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "3", "retry-after-ms": "soon"}, 3),
        ({"Retry-After": "Sat, 02 Jan 2027 12:00:07 GMT", "Date": NOON}, 7),
        ({"Retry-After": "Sat Jan  2 12:00:07 2027", "Date": NOON}, 7),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({}, None),
        *(({"Retry-After": junk}, None) for junk in ("", "soon", "-1", "nan", "inf", "1e999")),
        ({"Retry-After": "Sat, 02 Jan 99999999999 12:00:07 GMT"}, None),
    ],
)
def test_a_reply_says_how_long_to_wait(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_date_counts_from_our_clock_if_the_server_gives_none():
    assert 50 < retry_after({"Retry-After": formatdate(time() + 60, usegmt=True)}) <= 60
