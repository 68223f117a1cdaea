"""What is known of providers and of model families, by name. docs/providers.md shows the same."""

import re
from dataclasses import dataclass
from typing import Literal

from .credentials import Environment

Api = Literal["chat", "responses", "anthropic"]
APIS: tuple[Api, ...] = ("chat", "responses", "anthropic")

OPENAI = Environment(
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
    "OPENAI_CUSTOM_HEADERS",
)
ANTHROPIC = Environment(
    "https://api.anthropic.com",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    custom_headers_variable="ANTHROPIC_CUSTOM_HEADERS",
)
_AZURE = Environment("", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", covers_paths_below=True)

MISTRAL_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")
ANTHROPIC_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_OPENAI_CALL_ID = re.compile(r".{1,40}")


@dataclass(frozen=True)
class Vendor:
    environment: Environment | None = None
    needs_key: bool = True
    output_cap: str = "max_tokens"  # its field in Chat Completions
    call_id: re.Pattern[str] | None = None
    takes_stream_options: bool = True

    @property
    def home(self) -> str:
        return self.environment.home if self.environment else ""


def _at(home: str, prefix: str) -> Environment:
    return Environment(home, f"{prefix}_API_KEY", f"{prefix}_BASE_URL")


UNKNOWN = Vendor()
VENDORS = {
    "openai": Vendor(OPENAI, output_cap="max_completion_tokens", call_id=_OPENAI_CALL_ID),
    "anthropic": Vendor(ANTHROPIC),
    "azure": Vendor(_AZURE, output_cap="max_completion_tokens", call_id=_OPENAI_CALL_ID),
    "gemini": Vendor(_at("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI")),
    "openrouter": Vendor(_at("https://openrouter.ai/api/v1", "OPENROUTER")),
    "deepseek": Vendor(_at("https://api.deepseek.com", "DEEPSEEK")),
    "mistral": Vendor(
        _at("https://api.mistral.ai/v1", "MISTRAL"),
        call_id=MISTRAL_CALL_ID,
        takes_stream_options=False,
    ),
    "groq": Vendor(
        _at("https://api.groq.com/openai/v1", "GROQ"), output_cap="max_completion_tokens"
    ),
    "ollama": Vendor(_at("http://localhost:11434/v1", "OLLAMA"), needs_key=False),
    "vllm": Vendor(_at("http://localhost:8000/v1", "VLLM"), needs_key=False),
}

# A family makes the same demands behind any gateway. Each pattern is searched for in the name.
OPENAI_REASONING = re.compile(r"(^|/)(o\d|gpt-[5-9])")
OPENAI_TOOLS_NEED_RESPONSES = re.compile(r"^gpt-(5\.[4-9]|[6-9])")
MISTRAL = re.compile(r"(mis|mix|codes|devs|magis|minis|pix)tral", re.IGNORECASE)
DEEPSEEK = re.compile(r"^deepseek-")
GEMINI = re.compile(r"^(models/)?gemini-")
CLAUDE_WITH_BUDGET = re.compile(r"claude-(3|(haiku|sonnet|opus)-4(-[015]\b|-\d{8}|$))")
CLAUDE_WITHOUT_SAMPLING = re.compile(r"claude-(opus-4-[7-9]|[a-z]+-[5-9])")
CLAUDE_ALWAYS_THINKING = re.compile(r"claude-(fable|mythos|opus-5-[5-9]\b|sonnet-5-[6-9]\b)")
CLAUDE_THINKING_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5-5\b")
