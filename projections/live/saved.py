"""What a fold needs in order to be in a snapshot."""

from typing import Protocol


class Saved(Protocol):
    def save(self) -> bytes: ...

    def load(self, saved: bytes) -> None: ...
