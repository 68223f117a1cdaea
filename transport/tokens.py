"""Identity tokens, as a client holds them: in a file, or in the login that a person has saved."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..events.errors import ChangeError
from ..events.identity import actor_of
from .environment import config_folder

_RENEW_BEFORE = 30  # seconds


def claims_of(token: str | None) -> dict[str, Any]:
    """Returns a JWT's claims, unverified, or {} for any other token."""
    if token and token.count(".") == 2:
        import jwt  # slow to load

        with suppress(jwt.PyJWTError):
            return jwt.decode(token, options={"verify_signature": False})
    return {}


def actor_in(token: str | None) -> str | None:
    claims = claims_of(token)
    return actor_of(claims) if "sub" in claims else None


def has_expired(token: str, within: float = 0) -> bool:
    expires = claims_of(token).get("exp")
    return isinstance(expires, int | float) and expires <= time.time() + within


def is_expiring(token: str) -> bool:
    return has_expired(token, _RENEW_BEFORE)


def why_refused(token: str) -> str:
    if has_expired(token):
        return "the token has expired, so get a new one, as with `loopsteer login`"
    return "`loopsteer auth` is down, or its log says what is wrong with the token"


def read_token(file: str | Path) -> str:
    try:
        return Path(file).read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        message = (
            f"cannot read the token file {file}: {getattr(error, 'strerror', 'it is no text')}"
        )
        raise ChangeError("bad_request", message, field="token_file") from None


class SavedLogin:
    """What `loopsteer login` keeps for one NATS address. No other server is sent its token."""

    def __init__(self, address: str) -> None:
        name = sha256(" ".join(sorted(address.split(", "))).encode()).hexdigest()[:16]
        self.file = config_folder("loopsteer") / f"login-{name}.json"

    def read(self) -> dict[str, str]:
        """Returns the saved fields, or {} if there is no login."""
        with suppress(OSError, ValueError):
            return dict(json.loads(self.file.read_bytes()))
        return {}

    def save(self, **fields: str | None) -> None:
        self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = self.file.with_suffix(f".{os.getpid()}")
        draft.touch(0o600)
        draft.write_text(json.dumps({name: it for name, it in fields.items() if it}))
        draft.replace(self.file)

    def remove(self) -> dict[str, str]:
        """Deletes the login, and returns what it held."""
        with self._locked():  # or a renewal under way would save it again
            saved = self.read()
            self.file.unlink(missing_ok=True)
        return saved

    def __call__(self) -> str:
        """Returns the token, renewed if it is about to expire and the provider allows that."""
        if "refresh_token" in (saved := self.read()) and is_expiring(saved["id_token"]):
            with self._locked():
                if "refresh_token" in (saved := self.read()) and is_expiring(saved["id_token"]):
                    self._renew(saved)
        return self.read().get("id_token", "")

    def _renew(self, saved: dict[str, str]) -> None:
        from .openid import OpenIdClient

        client = OpenIdClient(saved["issuer"], saved["client_id"])
        try:
            self.save(**saved | client.renewed(saved["refresh_token"])._asdict())
        except ChangeError as error:
            if error.kind == "forbidden":  # any other error may pass, so keep the token
                self.save(**saved | {"refresh_token": None})

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps other processes out. A provider ends the login if a refresh token is used twice."""
        with self.file.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
