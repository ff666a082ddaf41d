"""Putting things back, even if Ctrl-C falls in the middle of changing or of restoring them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

Value = TypeVar("Value")


class Undo(list[Callable[[], object]]):
    """A step is added before its change is made, and must be harmless to repeat."""

    def keep(self, read: Callable[[], Value], write: Callable[[Value], object]) -> None:
        before = read()
        self.append(lambda: read() == before or write(before))

    def keep_attributes(self, owner: Any, *names: str) -> None:
        """Of those that this version of `owner` has."""
        for name in names:
            if hasattr(owner, name):
                self.keep(partial(getattr, owner, name), partial(setattr, owner, name))

    def run(self) -> None:
        """All steps, the last first. One that is interrupted starts again."""
        raised: BaseException | None = None
        while self:
            try:
                self[-1]()
            except KeyboardInterrupt as interrupt:
                raised = interrupt
                continue
            except Exception as error:
                raised = raised or error
            self.pop()
        if raised:
            raise raised
