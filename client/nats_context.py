"""Reads the contexts that the `nats` command line tool keeps."""

import os
from pathlib import Path

import msgspec

from ..events.errors import ChangeError, quoted

_UNSUPPORTED = ("nsc", "socks_proxy", "user_jwt", "user_seed", "jetstream_api_prefix")


class Context(msgspec.Struct):
    """Under the names that an Endpoint gives them."""

    server: str = msgspec.field(default="", name="url")
    user: str = ""
    password: str = ""
    token: str = ""
    creds: str = ""
    nkey: str = ""
    tls_ca: str = msgspec.field(default="", name="ca")
    tls_cert: str = msgspec.field(default="", name="cert")
    tls_key: str = msgspec.field(default="", name="key")
    tls_first: bool = False
    js_domain: str = msgspec.field(default="", name="jetstream_domain")
    inbox_prefix: str = ""


def selected_context() -> str | None:
    """The one that `nats context select` chose."""
    try:
        return (_folder() / "context.txt").read_text().strip() or None
    except OSError:
        return None


def read_context(name: str) -> Context:
    file = Path(name) if name.endswith(".json") else _folder() / "context" / f"{name}.json"
    try:
        fields = msgspec.json.decode(file.read_bytes(), type=dict[str, object])
        context = msgspec.convert(fields, Context)
    except (OSError, msgspec.DecodeError) as error:
        raise _unusable(name, f"{file}: {getattr(error, 'strerror', error)}") from None
    if unsupported := next(filter(fields.get, _UNSUPPORTED), None):
        raise _unusable(name, f"loopsteer does not support its {unsupported}")
    for field in ("creds", "nkey", "tls_ca", "tls_cert", "tls_key"):
        if path := getattr(context, field):
            setattr(context, field, str(Path(os.path.expandvars(path)).expanduser()))
    return context


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "nats"  # noqa: PTH111


def _unusable(name: str, why: str) -> ChangeError:
    message = f"cannot use the NATS context {quoted(name)} ({why}); pass --context or --server"
    return ChangeError("bad_request", message, field="context")
