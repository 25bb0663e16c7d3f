"""Sets two contestants against each other in alternating rounds."""

import contextlib
import dataclasses
import json
import os
import pathlib
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator

HERE = pathlib.Path(__file__).resolve().parent
os.environ.setdefault("RPCRDMA_TEST_BUILD", str(HERE / "../../build"))
sys.path += [str(HERE / "../interop"), str(HERE / "../relay")]

from programs import BUILD, RPCPING, run  # noqa: E402

PEER = BUILD / "test/bench/peer"
Command = list[object]


@dataclasses.dataclass
class Setup:
    host: str
    # What runs a command on the server's host, such as ssh. Empty for this one.
    via: list[str]
    fabric: str
    rounds: int
    seconds: float

    def there(self, script: str) -> list[str]:
        return [*self.via, script] if self.via else ["sh", "-c", script]

    def cpu_us(self, pid: int) -> float:
        fields = run(*self.there(f"cat /proc/{pid}/stat")).rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * 1e6 / os.sysconf("SC_CLK_TCK")

    @contextlib.contextmanager
    def serving(self, command: Command) -> Iterator[tuple[int, int]]:
        """Gives the server's process and its port."""
        script = f"echo $$; ulimit -n $(ulimit -Hn); exec {shlex.join(map(str, command))}"
        with subprocess.Popen(self.there(script), stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            pid = int(process.stdout.readline())
            try:
                yield pid, json.loads(process.stdout.readline())["port"]
            finally:
                subprocess.run(self.there(f"kill {pid}"), check=False)


@dataclasses.dataclass
class Round:
    rate: float
    p50: float
    p99: float
    calls: int = 0
    client_cpu_us: float | None = None

    @staticmethod
    def of(*command: object) -> "Round":
        report = json.loads(run(*command))
        latency = report["latency_us"]
        return Round(report["calls_per_second"], latency["p50"], latency["p99"], report["calls"], report["cpu_us_per_call"])


@dataclasses.dataclass
class Contestant:
    # Runs one round against the server's port.
    client: Callable[[int], Round]
    # The command that starts the server, or the process of one that runs already, or nothing.
    server: Command | int | None = None


@dataclasses.dataclass
class Row:
    work: str
    baseline: str
    ours: Contestant
    theirs: Contestant
    # "rate" is ours over theirs; "time" is the inverse, so that less is better.
    measure: str = "rate"
    # How many of the baseline's calls do the work of one of ours.
    weight: float = 1
    goal: float | None = None
    # So many processes for each core here keep it busy, wherever the scheduler puts them.
    busy: int = 0
    # For a row whose rounds take long.
    max_rounds: int = sys.maxsize

    def verdict(self, ratio: float) -> str:
        if self.goal is None:
            return "-"
        ratio = round(ratio, 2)
        return f"{self.goal:g}×" + (", missed" if (ratio > self.goal if self.measure == "time" else ratio < self.goal) else "")


@dataclasses.dataclass
class Outcome:
    row: Row
    ratios: list[float]
    cells: list[str]


def describe(rounds: list[Round], server_cpu_us: float | None) -> list[str]:
    def median(field: str) -> float:
        return statistics.median(getattr(each, field) for each in rounds)

    cpu = "-"
    if server_cpu_us is not None and rounds[0].client_cpu_us is not None:
        cpu = f"{median('client_cpu_us') + server_cpu_us / sum(each.calls for each in rounds):.1f}"
    return [f"{median('rate'):.0f}", f"{median('p50'):.0f}, {median('p99'):.0f}", cpu]


def hold(setup: Setup, row: Row) -> Outcome:
    with contextlib.ExitStack() as stack:
        sides = [row.ours, row.theirs]
        servers = [stack.enter_context(setup.serving(side.server)) if isinstance(side.server, list) else (side.server, 0)
                   for side in sides]
        for _ in range(row.busy * len(os.sched_getaffinity(0))):
            busy = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", "sh", "-c", "while :; do :; done"])
            stack.callback(stack.enter_context(busy).kill)
        rounds: list[list[Round]] = [[], []]
        cpu = [0.0, 0.0]
        for _ in range(min(setup.rounds, row.max_rounds)):
            for i, (side, (pid, port)) in enumerate(zip(sides, servers)):
                before = setup.cpu_us(pid) if pid else 0
                rounds[i].append(side.client(port))
                cpu[i] += setup.cpu_us(pid) - before if pid else 0
    ratios = [ours.rate * row.weight / theirs.rate for ours, theirs in zip(*rounds)]
    columns = zip(*(describe(rounds[i], cpu[i] if servers[i][0] else None) for i in (0, 1)))
    return Outcome(row, sorted(1 / each if row.measure == "time" else each for each in ratios),
                   [" / ".join(pair) for pair in columns])


def peer(job: str, **values: object) -> Command:
    return [PEER, job, *(f"{key.rstrip('_')}={value}" for key, value in values.items())]


def listener(setup: Setup, options: str = "") -> Command:
    return [RPCPING, "--listen", f"[{setup.host}]:0", "--json", "--duration", 1800, "-o", f"fabric={setup.fabric},{options}"]
