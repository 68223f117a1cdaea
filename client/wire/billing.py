"""Charges a request to its turn: by the usage that its provider reported, or by an estimate."""

from contextlib import suppress

from ...domain.estimates import estimate
from ...domain.prices import TERMS
from ...domain.tokens import Tokens, is_understood, parts
from ...events.errors import ChangeError
from ..turns.request import Request
from .answers import Answer, Json


def bill(request: Request, body: Json, answer: Answer, delivered: bool) -> None:
    """Charges a request that its provider may have worked on. Call it once for each."""
    reported = answer.usage
    is_reported = answer.usage_is_final and is_understood(reported) and Tokens.of(reported).any
    if answer.failure and not (is_reported or answer.begun):
        return  # an error in place of an answer is free
    # Price by the terms that were served, such as the tier, or else by those asked for.
    terms = {name: value for name in TERMS if (value := reported.get(name) or body.get(name))}
    usage = {**(reported if is_reported else estimate(reported, body, answer.length)), **terms}
    tokens = Tokens(requests=int(delivered))
    for part, _ in parts(usage):
        tokens = tokens.plus(part)
    with suppress(ChangeError):  # the program has filled the turn's `usage` with its own
        request.turn.note(served_model=answer.served_model, usage=tokens.as_usage())
    request.cost.served_model = answer.served_model
    request.turn.charge(request.cost, usage, estimated=not is_reported)
