"""The command that `exec` runs: its environment, its signals and its exit code."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ..client.wire.vendors import VENDORS
from ..transport.environment import variable
from .terminal import warn

# With these, a coding agent would log in by itself or go round the gateway.
_OTHER_LOGINS = (
    *("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_ADMIN_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY"),
    *("OPENAI_ADMIN_KEY", "OPENAI_API_BASE", "AZURE_OPENAI_AD_TOKEN", "AZURE_API_KEY"),
    *("GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "XAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
)
_SHORTEST_KEY = 12  # a shorter value may equal another variable's by chance
_FROM_THE_KEYBOARD = signal.SIGINT, signal.SIGQUIT
_PASSED_ON = *_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128  # as a shell exits


def environment(
    url: str, token: str, model: str | None, small_model: str | None, keys: Mapping[str, str]
) -> dict[str, str]:
    """Our environment, with the gateway in place of each provider, and with no other secret."""
    withheld = {*_OTHER_LOGINS, *_providers_variables()}
    our_keys = [variable(name) for name in withheld if name.endswith(("KEY", "TOKEN"))]
    secrets = {*keys.values(), *(key for key in our_keys if len(key) >= _SHORTEST_KEY)}
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (name in withheld or name.startswith(("NATS_", "LOOPSTEER_")))
        and value.strip() not in secrets
    }
    direct = ",".join(filter(None, [variable("no_proxy") or variable("NO_PROXY"), "127.0.0.1"]))
    given = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), token),
        **dict.fromkeys(("OPENAI_MODEL", "ANTHROPIC_MODEL"), model),
        **dict.fromkeys(("OPENAI_SMALL_MODEL", "ANTHROPIC_SMALL_FAST_MODEL"), small_model),
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": small_model,
        **dict.fromkeys(("NO_PROXY", "no_proxy"), direct),  # a proxy would be sent the token
    }
    return kept | {name: value for name, value in given.items() if value}


async def run(command: list[str], variables: Mapping[str, str]) -> int:
    """Runs the command on our terminal and files, and returns the code to exit with."""

    def pass_on(number: int) -> None:
        # The terminal sent it there too.
        if not (number in _FROM_THE_KEYBOARD and _is_in_foreground()):
            process.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    try:
        process = subprocess.Popen(command, env=variables, close_fds=False)
    except OSError as error:
        warn(f"error: cannot run {command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    code = await asyncio.to_thread(process.wait)
    return code if code >= 0 else _SIGNALLED - code


def _providers_variables() -> Iterator[str]:
    for vendor in VENDORS.values():
        if own := vendor.environment:
            yield from (own.key_variable, own.url_variable, own.custom_headers_variable)
            yield from own.header_variables.values()


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
