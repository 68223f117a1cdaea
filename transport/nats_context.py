"""Reads the contexts that the `nats` command line tool keeps."""

import os
from codecs import BOM_UTF8
from pathlib import Path

import msgspec

from ..events.errors import ChangeError, quoted
from .environment import config_folder

_UNSUPPORTED = ("nsc", "socks_proxy", "user_jwt", "user_seed", "jetstream_api_prefix")

_FILES = {"creds": "creds", "nkey": "nkey", "ca": "tls_ca", "cert": "tls_cert", "key": "tls_key"}
_FIELDS = {"url": "server", "jetstream_domain": "js_domain"} | {
    name: name for name in ("user", "password", "token", "tls_first", "inbox_prefix")
}


def selected_context() -> str | None:
    """Returns the name of the context that `nats context select` chose."""
    try:
        return (config_folder("nats") / "context.txt").read_text("utf-8-sig").strip() or None
    except OSError:
        return None


def read_context(name: str) -> dict[str, object]:
    """Returns a context's settings, under the names of Endpoint's fields."""
    named = config_folder("nats") / "context" / f"{name}.json"
    file = Path(name) if name.endswith(".json") else named
    try:
        fields = msgspec.json.decode(
            file.read_bytes().removeprefix(BOM_UTF8), type=dict[str, object]
        )
    except (OSError, msgspec.DecodeError) as error:
        raise _unusable(name, f"{file}: {getattr(error, 'strerror', error)}") from None
    if unsupported := next(filter(fields.get, _UNSUPPORTED), None):
        raise _unusable(name, f"loopsteer does not support its {unsupported}")
    return {ours: fields.get(theirs) for theirs, ours in _FIELDS.items()} | {
        ours: Path(os.path.expandvars(str(fields[theirs]))).expanduser()
        for theirs, ours in _FILES.items()
        if fields.get(theirs)
    }


def _unusable(name: str, why: str) -> ChangeError:
    message = f"cannot use the NATS context {quoted(name)} ({why}); pass --context or --server"
    return ChangeError("bad_request", message, field="context")
