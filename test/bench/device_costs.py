"""What a call costs on a device, counted."""

import collections
import re
import signal
import subprocess
import time

from contest import Setup, peer, run
from rows import NULL

# rxe and siw post work with a write() of this command. An adapter does it without the kernel.
POST_SEND = re.compile(r'write\(\d+, "\\x1c\\x00\\x00\\x00')


def system_calls_of(pid: int, calls: int) -> collections.Counter[str]:
    """By name, in the time that a process takes to post that many Sends, which are left out."""
    counts: collections.Counter[str] = collections.Counter()
    command = ["strace", "-qq", "-xx", "-s", "4", "-p", str(pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        assert strace.stderr
        for line in strace.stderr:
            counts["post" if POST_SEND.match(line) else line.partition("(")[0]] += 1
            if counts["post"] == calls:
                break
        strace.send_signal(signal.SIGINT)
        strace.stderr.read()
    assert counts.pop("post") == calls
    return counts


def system_calls_per_call(setup: Setup, connections: int = 100, calls: int = 500) -> dict[str, float]:
    """Of each end, with a NULL call in flight on each connection. Only on this host, with rxe or siw."""
    options = f"fabric={setup.fabric},connect_timeout=120s"
    with setup.serving(peer("serve-bare", host=setup.host, options=options)) as (server, port):
        command = peer("replay", host=setup.host, port=port, seconds=600, head=NULL.hex(), connections=connections,
                       options=options)
        with subprocess.Popen(list(map(str, command))) as client:
            try:
                while sum(f"pid {server} " in pair and "state RTS" in pair
                          for pair in run("rdma", "resource", "show", "qp").splitlines()) < connections:
                    assert client.poll() is None
                    time.sleep(0.2)
                system_calls_of(client.pid, 2 * connections)  # until each has had its first reply
                # A listener looks at the network anew when that changes, as it does soon after a boot.
                return {end: min(system_calls_of(pid, calls).total() for _ in range(4)) / calls
                        for end, pid in (("client", client.pid), ("server", server))}
            finally:
                client.kill()
