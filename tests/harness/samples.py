from msgspec.structs import replace

from loopsteer.domain import CatalogEntry, Definition, Limits, Mode, Model, ModelOption, ToolLimits

BALANCED = Model(
    provider="acme",
    name="large",
    limits=Limits(window_tokens=200_000),
    efforts=["none", "low", "medium", "high", "max"],
)
FAST = Model(provider="acme", name="small", efforts=["none", "low", "medium"])
BACKUP = Model(
    provider="beta",
    base_url="https://beta.example.com",
    name="spare",
    limits=Limits(window_tokens=100_000),
    efforts=["low", "high"],
)

ASSISTANT = Definition(
    name="assistant",
    system="You handle refunds.",
    model="balanced",
    effort="medium",
    models={"balanced": BALANCED, "fast": FAST, "backup": BACKUP},
    tools=["lookup", "refund"],
    initial_mode="work",
    modes=[
        Mode(name="work"),
        Mode(
            name="review",
            effort="low",
            tools=["lookup"],
            tool_limits=ToolLimits(calls=20),
            instructions="Name the risks.",
        ),
        Mode(name="triage", model="fast"),
    ],
)

WORKER = Definition(
    name="worker",
    model=BALANCED,
    initial_mode="work",
    modes=[Mode(name="work"), Mode(name="plan", model=FAST, effort="low")],
)

GATEWAY = CatalogEntry(
    agent_type="worker",
    agent_harness="claude",
    profile="workers/claude",
    source="gateway",
    default=True,
    default_model="big",
    models=[
        ModelOption(
            alias="big", target=BALANCED, default_effort="medium", efforts=["low", "medium", "high"]
        ),
        ModelOption(alias="spare", target=BACKUP, default_effort="low", efforts=["low", "high"]),
        ModelOption(alias="fixed", target=FAST, default_effort="low"),
        ModelOption(alias="own", target=FAST, source="native", efforts=["none", "low"]),
    ],
)
MANAGED = CatalogEntry(
    agent_type="worker",
    agent_harness="codex",
    profile="workers/codex",
    source="native",
    selection_kind="harness-managed",
)


def numbered(number):
    """A descriptor that differs from every other, so that sending it is always a change."""
    return Model(provider="acme", name=f"m{number}")


WITH_FALLBACKS = replace(ASSISTANT, fallbacks={"balanced": ("backup", "fast")})
