"""Checks identity tokens against the providers that we trust."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import jwt

from ...events.errors import ChangeError, Unavailable, quoted
from ...events.identity import actor_of, identity_of
from ...transport.openid import TIMEOUT, check_issuer, discover
from ...transport.tokens import claims_of

# Only public-key signatures: with a shared secret, whoever can check a token can make one.
_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_CLOCKS_DIFFER = 60  # seconds by which a token may seem to come from the future
_NEW_KEYS_EVERY = 5  # seconds. A token with an unknown key asks the provider, but no more often.


class Holder(NamedTuple):
    actor: str
    groups: tuple[str, ...] | None  # None if its provider is not trusted with groups
    issued_at: datetime
    expires_at: datetime


class Issuer:
    def __init__(self, url: str, identities: Sequence[str] = (), groups_claim: str = "") -> None:
        """With `identities`, it may vouch only for those that match one of these patterns."""
        self.url, self._identities, self._groups_claim = check_issuer(url), identities, groups_claim

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        address = check_issuer(discover(self.url).get("jwks_uri", ""))
        return jwt.PyJWKClient(address, timeout=TIMEOUT, cooldown_duration=_NEW_KEYS_EVERY)

    def signing_keys(self) -> list[jwt.PyJWK]:
        try:
            return self._keys.get_jwk_set().keys
        except (jwt.PyJWTError, OSError, ValueError) as error:
            raise Unavailable("unavailable", f"{self.url} gives no keys: {error}") from None

    def holder_of(self, token: str, audiences: Sequence[str]) -> Holder:
        keys = self.signing_keys()
        try:
            # A provider with only one key need not name it.
            is_named = "kid" in jwt.get_unverified_header(token)
            key = self._keys.get_signing_key_from_jwt(token) if is_named else keys[0]
            required: Any = {"require": ["exp", "iat", "sub"]}
            claims = jwt.decode(
                token, key.key, _ALGORITHMS, required, audience=audiences, leeway=_CLOCKS_DIFFER
            )
            times = [datetime.fromtimestamp(claims[it], UTC) for it in ("iat", "exp")]
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            raise _refused(f"its token is not valid: {error}") from None
        if times[1] <= datetime.now(UTC):
            raise _refused("its token has expired")
        identity = identity_of(claims)
        if self._identities and not any(fnmatchcase(identity, it) for it in self._identities):
            raise _refused(f"{self.url} is not trusted for {quoted(identity)}")
        return Holder(actor_of(claims), self._groups_in(claims), *times)

    def _groups_in(self, claims: Mapping[str, Any]) -> tuple[str, ...] | None:
        if not self._groups_claim:
            return None
        given = claims.get(self._groups_claim)
        listed = given if isinstance(given, list) else [given]
        return tuple(group for group in listed if isinstance(group, str))


def holder_of(token: str, issuers: Sequence[Issuer], audiences: Sequence[str]) -> Holder:
    """Raises `forbidden`, or Unavailable. Only the providers that we were given are ever asked."""
    named = str(claims_of(token).get("iss", ""))
    for issuer in issuers:
        if issuer.url.rstrip("/") == named.rstrip("/"):
            return issuer.holder_of(token, audiences)
    raise _refused(f"its token is from another issuer, {quoted(named)}")


def _refused(why: str) -> ChangeError:
    return ChangeError("forbidden", why)
