"""What went wrong while reading, in bounded memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

SHOWN = 20  # problems kept in full; the rest are only counted


@dataclass(frozen=True)
class Problem:
    """A lost row."""

    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


@dataclass
class Log:
    problems: list[Problem] = field(default_factory=list)
    lost: Counter[str] = field(default_factory=Counter)  # by file
    warnings: list[str] = field(default_factory=list)
    cuts: list[str] = field(default_factory=list)  # the warnings that mean results are missing
    noisy_lines: int = 0
    first_noise: str = ""

    def cut(self, warning: str) -> None:
        self.warnings.append(warning)
        self.cuts.append(warning)

    def extend(self, other: Log) -> None:
        self.problems = [*self.problems, *other.problems][:SHOWN]
        self.lost += other.lost
        self.warnings += other.warnings
        self.cuts += other.cuts
        self.noisy_lines += other.noisy_lines
        self.first_noise = self.first_noise or other.first_noise


@dataclass(kw_only=True)
class FileLog(Log):
    """The log of one file, while it is read."""

    file: str
    saw_row_text: bool = False  # a file with no rows, and no text like a row, is unrelated
    saw_other_json: bool = False

    @property
    def is_full(self) -> bool:
        return len(self.problems) >= SHOWN

    def lose(self, line: int, cause: str, surely_a_row: bool = True) -> None:
        self.saw_row_text |= surely_a_row
        self.lost[self.file] += 1
        if not self.is_full:
            self.problems.append(Problem(self.file, line, cause[:300]))

    def add_noise(self, line: int) -> None:
        self.noisy_lines += 1
        self.first_noise = self.first_noise or f"{self.file}:{line}"
