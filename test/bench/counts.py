"""The counted lines of the benchmark. To add one, write a function here and put it in COUNTERS."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator


@dataclasses.dataclass
class Count:
    what: str
    measured: float
    # At most this many.
    goal: float

    def __str__(self) -> str:
        missed = ", missed" if self.measured > self.goal else ""
        return f"| {self.what} | {self.measured:,.{0 if self.measured >= 100 else 1}f} | {self.goal:,g}{missed} |"


COUNTERS: list[Callable[[], Iterable[Count]]] = [
]


def all_counts() -> Iterator[Count]:
    for counter in COUNTERS:
        yield from counter()
