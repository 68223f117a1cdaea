"""Splits a list of URLs into receivers. A URL is a secret, so an unclear split is refused."""

import re
from collections.abc import Iterable
from contextlib import suppress

from yarl import URL

from ...events.errors import ChangeError
from .chat import chat_at
from .receiver import Receiver
from .webhook import SignedWebhook

_SEPARATORS = ",; \t\r\n"
_SCHEME = "[a-z0-9]+://"
# A comma separates only where a scheme follows, since `?to=ana,bob` is part of one URL.
_BETWEEN = re.compile(f"[{_SEPARATORS}]+(?={_SCHEME})", re.IGNORECASE)
# A URL may hold another after = or /. After any other character, a separator was mistyped.
_GLUED_ON = re.compile(f"[^=/a-z0-9]{_SCHEME}", re.IGNORECASE)
_ENDS_IN_A_URL = re.compile(f"={_SCHEME}[^&]*$", re.IGNORECASE)


def receivers_at(lists: Iterable[str]) -> list[Receiver]:
    found: dict[str, Receiver] = {}
    for number, url in enumerate(split_urls(lists), 1):
        if not (receiver := SignedWebhook(url) if _is_http(url) else chat_at(url)):
            message = (
                f"receiver {number} is neither an http(s) URL nor one URL that Apprise knows, "
                "such as slack://TokenA/TokenB/TokenC"
            )
            raise ChangeError("bad_request", message, field="to")
        found[url] = receiver
    return [*found.values()]


def _is_http(url: str) -> bool:
    with suppress(ValueError):
        return URL(url).scheme in ("http", "https") and bool(URL(url).host)
    return False


def split_urls(lists: Iterable[str]) -> list[str]:
    urls: list[str] = []
    for text in lists:
        found = [url for url in _BETWEEN.split(text.strip(_SEPARATORS)) if url]
        for number, url in enumerate(found, 1):
            if _GLUED_ON.search(url) or (number < len(found) and _ENDS_IN_A_URL.search(url)):
                message = (
                    f"it is unclear where receiver {len(urls) + number} ends; put a space between "
                    "URLs, and percent-encode a URL that is part of another"
                )
                raise ChangeError("bad_request", message, field="to")
        urls += found
    if not urls:
        raise ChangeError("bad_request", "no receiver is given; pass --to URL", field="to")
    return urls
