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
            client_count, server_count = (int(re.search(r"^summary: (\d+)", profile.read_text(), re.M)[1])
                                          for profile in pathlib.Path(directory).iterdir())
            return client_count + server_count

    few, many = 20 * DEPTH, 620 * DEPTH
    return (total(many) - total(few)) / (many - few)


def instructions_added() -> tuple[float, float]:
    """What rdma_rpcping takes more than the C table for a NULL call with 32 in flight, and the latter."""
    bare = instructions(peer("serve-bare", host=SETUP.host, options=OPTIONS),
                        lambda port, calls: peer("bare", host=SETUP.host, port=port, options=OPTIONS, depth=DEPTH, calls=calls))
    ours = instructions(listener(SETUP, OPTIONS),
                        lambda port, calls: [RPCPING, "-q", "-W", 120, "-c", calls, "--depth", DEPTH, "-o", OPTIONS, f"{SETUP.host}:{port}"])
    return ours - bare, bare
