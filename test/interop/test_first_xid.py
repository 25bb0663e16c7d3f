"""No two runs of an example or a tool use the same XIDs. This reads loopback, so run it under tools/sandbox."""

import contextlib
import json
import os
import re
import socket
import subprocess
import unittest

from fakes import words
from programs import BUILD, RPCPING, run

assert os.path.isdir("/run/sandbox"), "run this under tools/sandbox"

ETH_P_IP = 0x0800


def xids_of(program, *command):
    """The XIDs of the calls to that RPC program while the command runs, on the built-in fabric or TCP."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as capture:
        capture.bind(("lo", ETH_P_IP))
        run(*command)
        capture.setblocking(False)
        xids = set()
        with contextlib.suppress(BlockingIOError):
            while True:
                xids.update(re.findall(b"(....)" + re.escape(words(0, 2, program)), capture.recv(1 << 16), re.S))
        return xids


class FirstXid(unittest.TestCase):
    def check(self, calls, program, *command):
        first, second = xids_of(program, *command), xids_of(program, *command)
        self.assertEqual((len(first), len(second), first & second), (calls, calls, set()))

    def test_the_coroutine_example(self):
        self.check(3, 100003, BUILD / "docs/examples/coroutines")

    def test_rdma_rpcping_on_rdma_and_tcp(self):
        command = [RPCPING, "--listen", "127.0.0.1:0", "--tcp", "0", "--json", "--duration", "300"]
        listener = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(listener.terminate)
        address = f"127.0.0.1:{json.loads(listener.stdout.readline())['port']}"
        # One call asks for the TCP port, and then each transport gets one.
        self.check(3, 0x20049001, RPCPING, "--sweep", "-W", 60, "-c", 1, "--size", 0, address)
