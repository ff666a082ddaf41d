"""What `versus.check` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from collate.analysis.losses import loss_text
from lanekit.model.flags import Flag
from lanekit.model.text import listed, wrapped

_MOST_NAMES = 4  # on one line, as a model may have hundreds of weights


@dataclass(frozen=True)
class Checked:
    """What a kernel passed, beside the given inputs. It prints as a summary."""

    probes: int
    dropped: int  # probes on which the reference itself is not defined, or overflows
    math: str
    seed: int
    flags: tuple[Flag, ...] = ()  # its limits, each with a name, a cause and a remedy
    calls: int = 0  # whose output was checked
    varied: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by argument, in what
    held: Mapping[str, str] = field(default_factory=dict)  # why the others were not varied
    tried: tuple[str, ...] = ()  # the kinds of input on which a failure is only a limit
    notes: tuple[str, ...] = ()
    loss: float | None = None  # of a Contender with its own reference; inf if it is undefined
    slices: int = 0  # in which large arguments were judged; 0 if they were judged whole

    def __repr__(self) -> str:
        head = (
            f"Right on {self.probes} probes and in {self.calls} calls, "
            f"with math {self.math} and seed {self.seed}."
        )
        if self.slices:
            head += f" Its rows are independent, and were judged in {self.slices} slices."
        if self.loss is not None:
            head += f" Its loss against the shared reference is {loss_text(self.loss)}."
        found = [f"{flag['name']}: {flag['cause']} {flag['remedy']}" for flag in self.flags]
        tried = [f"{'Tried' if found else 'None with'} {listed(self.tried)}."] if self.tried else []
        parts = {
            "Varied:": [f"{name}: {', '.join(topics)}" for name, topics in self.varied.items()],
            "Held:": list(self._held_by_reason()),
            "Limits:": tried + found,
        }
        lines = [line for text in (head, *self.notes) for line in wrapped(text)]
        for title, entries in parts.items():
            lines += [title] if entries else []
            lines += [line for entry in entries for line in wrapped(entry, first="  ", rest="    ")]
        return "\n".join(lines)

    def _held_by_reason(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.held.values()):
            names = [name for name, why in self.held.items() if why == reason]
            yield f"{listed(names, _MOST_NAMES)}: {reason}"
