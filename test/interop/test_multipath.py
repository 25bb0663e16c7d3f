"""Only in the lab: a copy to Linux's server over two rxe devices, whose links are cut in turn."""

import os
import pathlib
import signal
import subprocess
import tempfile
import time
import unittest

from links import add_link, set_passing
from programs import NFS3CP, run
from test_recovery import EXPORT, wait_for

# The client's address and the server's on each link.
LINKS = {"left": ("203.0.113.1", "203.0.113.2"), "right": ("203.0.113.129", "203.0.113.130")}


class Multipath(unittest.TestCase):
    def setUp(self):
        for link, addresses in LINKS.items():
            add_link(self, link, *addresses)

    def test_a_copy_outlasts_each_link_in_turn(self):
        data = os.urandom(1_000_003) * 64
        source = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir="/run")), "source")
        source.write_bytes(data)
        target = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir=EXPORT)), "file")
        (left, server), (right, second) = LINKS.values()
        options = f"bind={left}+{right},addresses={second},log=error"
        options += ",connect_timeout=4s,probe_interval=1s,stall_timeout=3s"
        copy = self.enterContext(subprocess.Popen([NFS3CP, "-v", "-o", options, source, f"{server}:{target}"],
                                                  stdout=subprocess.PIPE, text=True))
        self.addCleanup(copy.kill)
        partial = target.with_name(f"file.part{copy.pid}")

        def written():
            return partial.stat().st_size if partial.exists() else 0

        def write_more(writes):
            """The copy stands still in between, so that it cannot finish first."""
            goal = written() + (writes << 20)
            copy.send_signal(signal.SIGCONT)
            wait_for(lambda: written() >= goal or copy.poll() is not None)
            self.assertIsNone(copy.poll())
            copy.send_signal(signal.SIGSTOP)

        def is_connected(link):
            pairs = run("rdma", "resource", "show", "qp", "link", f"rxe-{link}/1").splitlines()
            return any("state RTS" in pair and f"pid {copy.pid} " in pair for pair in pairs)

        def use_both():
            write_more(1)
            while not all(map(is_connected, LINKS)):
                time.sleep(0.5)
                write_more(1)
            write_more(2)

        use_both()
        for link in LINKS:
            set_passing(link, False)
            write_more(3)
            self.assertFalse(is_connected(link))
            set_passing(link, True)
            use_both()

        copy.send_signal(signal.SIGCONT)
        counters = dict(map(str.split, copy.communicate(timeout=300)[0].splitlines()))
        self.assertEqual(copy.returncode, 0)
        self.assertTrue(target.read_bytes() == data, "the copy differs")
        for path in "path0", "path1":
            self.assertEqual(counters[f"{path}_up"], "1")
            self.assertGreater(int(counters[f"{path}_reconnects"]), 0)
            self.assertGreater(int(counters[f"{path}_bytes"]), len(data) // 8)
