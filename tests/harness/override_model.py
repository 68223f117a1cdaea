"""The rules for overrides on the sample definition, plainly and apart from the product."""

from loopsteer.events import EFFORTS

MODES = {
    "": ("balanced", "medium"),
    "work": ("balanced", "medium"),
    "review": ("balanced", "low"),
    "triage": ("fast", "medium"),
}
SUPPORTS = {
    "balanced": ["none", "low", "medium", "high", "max"],
    "fast": ["none", "low", "medium"],
    "backup": ["low", "high"],
}


def changed(own, batch):
    """The own (mode, alias, effort) after a batch of (part, value), or None if it is refused."""
    last = dict(batch)
    known = {"mode": MODES, "model": SUPPORTS, "effort": EFFORTS}
    if any(value not in known[part] for part, value in batch):
        return None
    mode, alias, effort = (last["mode"], *MODES[last["mode"]]) if "mode" in last else own
    alias, effort = last.get("model", alias), last.get("effort", effort)
    return (mode, alias, effort) if effort in SUPPORTS[alias] else None


def effective(own, env, overrides):
    """(mode, alias, effort, override names), given the active overrides as dicts, oldest first."""
    mine = {
        name: terms
        for name, terms in overrides.items()
        if terms["env"] in (None, env)
        and terms["mode"] in (None, *MODES)
        and terms["model"] in (None, *SUPPORTS)
    }
    mode, alias, effort = own
    if modes := [terms["mode"] for terms in mine.values() if terms["mode"] is not None]:
        mode, alias, effort = modes[-1], *MODES[modes[-1]]
    for terms in mine.values():
        if terms["model"] and terms["when_model"] in (None, alias):
            alias = terms["model"]
    effort = [effort, *(terms["effort"] for terms in mine.values() if terms["effort"])][-1]
    at = EFFORTS.index(effort)
    nearby = (EFFORTS[i] for step in range(7) for i in (at - step, at + step) if 0 <= i < 7)
    return mode, alias, next(e for e in nearby if e in SUPPORTS[alias]), tuple(mine)
