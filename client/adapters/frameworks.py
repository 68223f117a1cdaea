"""Loads each framework's adapter once the program loads that framework.

An agent may run a sub-agent of any framework, whichever adapter the block came from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from ..wire.provider import CannotEnforce
from .belonging import before_first_block, current_block
from .langchain_internals import wrap_langchain
from .spawning import follow_spawned_work


@dataclass(frozen=True)
class _Framework:
    module: str
    adapter: str
    runner: str  # the class that every run goes through
    entries: tuple[str, ...]

    def adapt(self, module: ModuleType) -> None:
        try:
            runner = attrgetter(self.runner)(module)
        except AttributeError:
            return  # a package of the program's own, by the same name
        try:
            import_module(f".{self.adapter}", __package__)
        except Exception as error:  # the program's own import must not fail for it
            for name in self.entries:
                if hasattr(runner, name):
                    setattr(runner, name, self._refusing(getattr(runner, name), error))

    def _refusing(self, plain: Callable[..., Any], error: Exception) -> Callable[..., Any]:
        @wraps(plain)
        def run(*args: Any, **options: Any) -> Any:
            if current_block():
                raise CannotEnforce(
                    f"an agent of {self.module} cannot obey the turn, since its adapter does not "
                    f"load ({error}); install loopsteer[{self.adapter.replace('_', '-')}]"
                )
            return plain(*args, **options)

        return run


_FRAMEWORKS = (
    _Framework("pydantic_ai", "pydantic_ai", "Agent", ("iter",)),
    _Framework("agents", "openai_agents", "run.AgentRunner", ("run", "run_streamed")),
)


_reached = False


def reach_every_run() -> None:
    """Each adapter calls it once it is loaded, and the first call may load the others."""
    global _reached
    if not _reached:
        _reached = True
        follow_spawned_work()
        before_first_block(wrap_langchain)
        for framework in _FRAMEWORKS:
            register_post_import_hook(framework.adapt, framework.module)
