"""The counted lines of the benchmark. To add one, write a function here and put it in COUNTERS."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import api_costs
import device_costs
import ganesha_costs
import rpcgen_costs
import table_costs
from contest import Setup


@dataclasses.dataclass
class Count:
    what: str
    measured: float
    # At most this many.
    goal: float

    def __str__(self) -> str:
        missed = ", missed" if self.measured > self.goal else ""
        return f"| {self.what} | {self.measured:,.{0 if self.measured >= 100 else 1}f} | {self.goal:,g}{missed} |"


def table() -> Iterator[Count]:
    yield Count("Instructions for a NULL call, both ends, on the C table",
                table_costs.instructions("null", False), 1500)
    yield Count("The same with the built-in fabric", table_costs.instructions("null", True), 2500)
    yield Count("The same for 100 bytes with a timeout and no bound on the reply, without the fabric",
                table_costs.instructions("rpcgen", False), 2000)


def api() -> Iterator[Count]:
    added, _ = api_costs.instructions_added()
    yield Count("Instructions that the C++ API and `rdma_rpcping` add to a call, 32 in flight", added, 800)


def ganesha() -> Iterator[Count]:
    ours, on_tcp = ganesha_costs.system_calls_per_getattr()
    yield Count(f"System calls for a GETATTR through the Ganesha module; its own TCP takes {on_tcp:.1f}", ours, 12)


def rpcgen() -> Iterator[Count]:
    yield Count("System calls for an rpcgen NULL call, both ends asleep", sum(rpcgen_costs.system_calls_per_call()), 9)


def device(setup: Setup) -> Iterator[Count]:
    for end, count in device_costs.system_calls_per_call(setup).items():
        yield Count(f"System calls of the {end} for 100 calls, one on each of 100 connections", 100 * count, 5)


COUNTERS: list[Callable[[], Iterable[Count]]] = [
    table,
    api,
    ganesha,
    rpcgen,
]


def all_counts() -> Iterator[Count]:
    for counter in COUNTERS:
        yield from counter()
