"""Charges a request to its turn: by the tokens that its provider told, or else by an estimate."""

from contextlib import suppress

from ...domain.estimates import estimate
from ...domain.prices import TERMS
from ...domain.tokens import Tokens, is_understood, parts
from ...events.errors import ChangeError
from ..turns.request import Request
from .answers import Answer, Json


def bill(request: Request, body: Json, answer: Answer, delivered: bool) -> None:
    """Call it once, for a request that its provider may have worked on."""
    told = answer.usage
    is_told = answer.usage_is_final and is_understood(told) and Tokens.of(told).any
    if answer.failure and not (is_told or answer.begun):
        return  # an error in place of an answer is free
    # The terms that were served count, and else those that were asked for.
    terms = {name: value for name in TERMS if (value := told.get(name) or body.get(name))}
    usage = {**(told if is_told else estimate(told, body, answer.length)), **terms}
    tokens = Tokens(requests=int(delivered))
    for part, _ in parts(usage):
        tokens = tokens.plus(part)
    with suppress(ChangeError):  # the program has filled the turn's `usage` with its own
        request.turn.note(served_model=answer.served_model, usage=tokens.as_usage())
    request.cost.served_model = answer.served_model
    request.turn.charge(request.cost, usage, estimated=not is_told)
