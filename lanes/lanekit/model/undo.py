"""Restores state, even if Ctrl-C arrives while it is being changed or restored."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

Value = TypeVar("Value")


class Undo(list[Callable[[], object]]):
    """A step is added before its change is made, and must be harmless to repeat."""

    def __enter__(self) -> "Undo":
        return self

    def __exit__(self, *_: object) -> None:
        self.run()

    def keep(self, read: Callable[[], Value], write: Callable[[Value], object]) -> None:
        before = read()
        self.append(lambda: read() == before or write(before))

    def keep_attributes(self, owner: Any, *names: str) -> None:
        """Save those of the attributes that this version of `owner` has."""
        for name in names:
            if hasattr(owner, name):
                self.keep(partial(getattr, owner, name), partial(setattr, owner, name))

    def run(self) -> None:
        """Run all steps in reverse order. A step that is interrupted is run again."""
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


def undoing(work: Callable[[Undo], Value]) -> Value:
    """Do `work`, and then the steps that it added. Unlike `with`, this holds against Ctrl-C."""
    undo = Undo()
    try:
        try:
            return work(undo)
        finally:
            undo.run()
    finally:
        undo.run()  # in case that one was interrupted
