"""What a call through the Ganesha module costs, counted and not timed. It runs under tools/sandbox."""

import contextlib
import pathlib
import re
import signal
import socket
import subprocess
import tempfile

import contest  # noqa: F401 (for the path of the modules below)
import rdma_client
import records

GETATTR = 1


def system_calls_of(pid: int, client: records.Peer, arguments: bytes, count: int) -> float:
    """For each of `count` GETATTRs, one at a time, in all threads of the process."""
    command = ["strace", "--follow-forks", "--summary-only", "--summary-columns=calls,name", "--attach", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert tracer.stderr and "attached" in tracer.stderr.readline()
        for _ in range(count):
            assert records.word(client.results_of(records.nfs3(GETATTR, arguments)), 0) == 0
        tracer.send_signal(signal.SIGINT)
        summary = tracer.stderr.read()
    total = re.search(r"(\d+) total", summary)
    assert total, summary
    return int(total[1]) / count


def system_calls_per_getattr(count: int = 1000) -> tuple[float, float]:
    """Through the module, and on Ganesha's own TCP. The server sleeps between calls."""
    import servers  # which insists on the sandbox

    with tempfile.TemporaryDirectory(dir="/run") as home, contextlib.ExitStack() as stack:
        def connect(port: int) -> socket.socket:
            return stack.enter_context(socket.create_connection(("127.0.0.1", port)))

        ganesha = servers.Ganesha(pathlib.Path(home), "127.0.0.1")
        ganesha.start(f"fabric=iwarp,spin_us=0,{rdma_client.OPTIONS}")
        stack.callback(ganesha.kill)
        root = records.mount(records.Peer(connect(servers.MOUNT_PORT)), ganesha.home / "open")
        clients = rdma_client.RdmaClient(connect(20049)), records.Peer(connect(servers.NFS_PORT))
        for client in clients:
            client.results_of(records.nfs3(GETATTR, root))
        ours, theirs = (system_calls_of(ganesha.process.pid, client, root, count) for client in clients)
        return ours, theirs
