"""The key with which the callout signs its answers, which NATS's config knows as `issuer`."""

import hmac
import json
import secrets
import time
from typing import Any

import nkeys  # type: ignore[import-untyped]
from jwt.utils import base64url_encode

from ...events.errors import ChangeError

_HEADER = base64url_encode(b'{"typ":"JWT","alg":"ed25519-nkey"}')


def new_seed() -> str:
    return str(nkeys.encode_seed(secrets.token_bytes(32), nkeys.PREFIX_BYTE_ACCOUNT).decode())


class Signer:
    def __init__(self, seed: str) -> None:
        try:
            self._pair = nkeys.from_seed(seed.encode())
            self.public_key: str = self._pair.public_key.decode()
        except (nkeys.NkeysError, ValueError, IndexError):
            self.public_key = ""
        if not self.public_key.startswith("A"):
            message = (
                "LOOPSTEER_AUTH_SEED is no account's nkey seed; `auth --make-secrets` makes one"
            )
            raise ChangeError("bad_request", message)
        self._seed = seed

    def signed(self, **claims: Any) -> str:
        """Returns a JWT in NATS's own dialect."""
        claims |= {"iss": self.public_key, "iat": int(time.time()), "jti": secrets.token_hex(16)}
        signed = _HEADER + b"." + base64url_encode(json.dumps(claims).encode())
        return (signed + b"." + base64url_encode(self._pair.sign(signed))).decode()

    def password_for(self, user: str) -> str:
        """A password that only the replicas of the callout can make, for logins of their own."""
        return hmac.new(self._seed.encode(), user.encode(), "sha256").hexdigest()
