"""What a small rpcgen call costs when both ends sleep, counted and not timed."""

import pathlib
import re
import tempfile

from contest import Setup, peer, run

SETUP = Setup("127.0.0.1", [], "iwarp", 1, 1)


def usual_system_calls(trace: pathlib.Path) -> int:
    """From one message to the next. An end that is held up makes more, so it is the lower quartile."""
    names = re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.M)
    sends = [index for index, name in enumerate(names) if name == "sendto"]
    gaps = sorted(later - earlier for earlier, later in zip(sends, sends[1:]))
    assert len(gaps) >= 20
    return gaps[len(gaps) // 4]


def system_calls_per_call() -> tuple[int, int]:
    """At the client and at the server, for a NULL call with spin_us=0."""
    shared = {"host": SETUP.host, "options": "fabric=iwarp,spin_us=0"}
    with tempfile.TemporaryDirectory() as directory:
        client, server = pathlib.Path(directory, "client"), pathlib.Path(directory, "server")
        # With --daemonize, the traced program is the process that is started.
        strace = ["strace", "--daemonize", "--follow-forks", "--output"]
        with SETUP.serving([*strace, server, *peer("serve-rpcgen", **shared)]) as (_, port):
            run(*strace, client, *peer("rpcgen", port=port, seconds=1, op="null", **shared))
            return usual_system_calls(client), usual_system_calls(server)
