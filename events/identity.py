"""The actor that an identity token stands for. A client and `loopsteer auth` must agree on it."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from .subjects import ACTOR

_ADDRESS = re.compile(r"[^@]+@[^@]+\.[^@]+")


def identity_of(claims: Mapping[str, Any]) -> str:
    """The token's mail address, unless its provider says that it is unverified; else its `sub`."""
    email = claims.get("email")
    is_trusted = isinstance(email, str) and claims.get("email_verified", True) in (True, "true")
    return str(email if is_trusted and email else claims.get("sub", ""))


def actor_of(claims: Mapping[str, Any]) -> str:
    """An address is its own actor. Any other identity gets one that no address can be."""
    identity = identity_of(claims)
    if _ADDRESS.fullmatch(identity) and ACTOR.fullmatch(identity):
        return identity.lower()
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", identity)[:96]
    unique = sha256(repr((claims.get("iss"), identity)).encode()).hexdigest()[:20]
    return f"{readable}+{unique}@sso"
