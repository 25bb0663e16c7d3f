"""How much memory rdma_rpcping takes, and what its listener does without any."""

import contextlib
import itertools
import json
import mmap
import os
import socket
import struct
import subprocess
import tempfile
import time
import unittest

from fakes import words
from programs import BUILD, RPCPING, attempt, listener, run

MIB = 1 << 20


@contextlib.contextmanager
def listening(*flags, **environment):
    """Gives the process and what it says of itself. The listener has to last until the end."""
    command = [RPCPING, "--listen", "127.0.0.1:0", "--json", "--duration", "300", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()
    assert process.returncode == 0, f"the listener ended with {process.returncode}"


class Memory(unittest.TestCase):
    def test_failed_allocations_cost_one_peer_its_connection(self):
        control = self.enterContext(tempfile.NamedTemporaryFile())
        control.truncate(16)
        faults = self.enterContext(mmap.mmap(control.fileno(), 16))
        preload = {"LD_PRELOAD": str(BUILD / "test/interop/failing-malloc.so"), "RPCRDMA_TEST_FAULTS": control.name}
        for in_a_row in 1, 1 << 40:
            for skip in itertools.count():
                with listening("-o", "spin_us=0", **preload) as (process, ports):
                    def descriptors():
                        return len(os.listdir(f"/proc/{process.pid}/fd"))

                    ping = RPCPING, "-c", 2, "--op", "read", "--size", "20K", "--verify", f"127.0.0.1:{ports['port']}"
                    without_peers = descriptors()
                    faults[:] = struct.pack("qq", skip, in_a_row)
                    was_served = attempt(*ping, "-W", "300ms").returncode == 0
                    # So that the faults also meet the peer's leaving.
                    for _ in range(30):
                        if descriptors() > without_peers:
                            time.sleep(0.01)
                    _, left = struct.unpack("qq", faults)
                    faults[:] = bytes(16)
                    done = attempt(*ping, "-W", 60)
                    self.assertEqual(done.returncode, 0, f"{in_a_row} in a row after {skip}: {done.stderr}")
                if was_served and left == in_a_row:
                    self.assertGreater(skip, 10)
                    break

    def test_neither_end_allocates_by_max_message(self):
        limited = "prlimit", f"--data={48 * MIB}"
        with listener("127.0.0.1", "max_message=1024M", under=limited) as address:
            for flags in [], ["--op", "echo"], ["--sweep", "--op", "write"]:
                run(*limited, RPCPING, "-c", 1, "-W", 60, "-o", "max_message=1024M", *flags, address)

    def test_a_record_mark_alone_takes_no_memory(self):
        with listening("--tcp", "0", "-o", "max_message=256M") as (process, ports):
            with socket.create_connection(("127.0.0.1", ports["tcp_port"]), 60) as peer:
                peer.sendall(words(0x8000_0000 | 200 * MIB))
                peer.shutdown(socket.SHUT_WR)
                self.assertEqual(peer.recv(1), b"")
            with open(f"/proc/{process.pid}/status") as status:
                peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
            self.assertLess(peak_kib, 48 * 1024)

    def test_one_message_of_nearly_the_default_max_message(self):
        size = 256 * MIB - 512
        with listener("127.0.0.1") as address:
            for op in "read", "write", "echo":
                with self.subTest(op):
                    report = json.loads(run(RPCPING, "--json", "-c", 1, "-W", 120, "--op", op, "--size", size,
                                            "--verify", address))
                    self.assertEqual((report["calls"], report["errors"]), (1, 0))
