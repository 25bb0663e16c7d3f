"""What the C++ API and rdma_rpcping add to a call, counted."""

import os
import pathlib
import re
import tempfile
from collections.abc import Callable

from contest import RPCPING, Command, Setup, listener, peer, run

SETUP = Setup("127.0.0.1", [], "iwarp", 1, 1)
DEPTH = 32
# Under Callgrind, a spinning end would count how long it waits.
OPTIONS = "fabric=iwarp,spin_us=0,connect_timeout=120s"


def instructions(server: Command, client: Callable[[int, int], Command]) -> float:
    """For a call, at both ends. `client` takes the port and the number of calls."""
    def total(calls: int) -> int:
        with tempfile.TemporaryDirectory() as directory:
            # On one processor and without preemption at wake-up, the batches are the same each time.
            counted = ["taskset", "--cpu-list", max(os.sched_getaffinity(0)), "chrt", "--batch", 0,
                       "valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={directory}/%p"]
            with SETUP.serving([*counted, *server]) as (_, port):
                run(*counted, *client(port, calls))
            profiles = "".join(each.read_text() for each in pathlib.Path(directory).iterdir())
            client_count, server_count = map(int, re.findall(r"^summary: (\d+)", profiles, re.M))
            return client_count + server_count

    few, many = 20 * DEPTH, 620 * DEPTH
    return (total(many) - total(few)) / (many - few)


def instructions_added() -> tuple[float, float]:
    """What rdma_rpcping takes more than the C table for a NULL call with 32 in flight, and the latter."""
    def bare_client(port: int, calls: int) -> Command:
        return peer("bare", host=SETUP.host, port=port, options=OPTIONS, depth=DEPTH, calls=calls)

    def rpcping(port: int, calls: int) -> Command:
        return [RPCPING, "-q", "-W", 120, "-c", calls, "--depth", DEPTH, "-o", OPTIONS, f"{SETUP.host}:{port}"]

    bare = instructions(peer("serve-bare", host=SETUP.host, options=OPTIONS), bare_client)
    return instructions(listener(SETUP, OPTIONS), rpcping) - bare, bare
