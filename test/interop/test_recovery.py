"""Only in the lab: Linux's server restarts, and the rxe device goes and comes back."""

import json
import os
import pathlib
import signal
import subprocess
import tempfile
import time
import unittest

from programs import NFS3CP, RPCPING, attempt, listener, run

EXPORT = pathlib.Path(os.environ["LAB_EXPORT"])
RXE, SIW = os.environ["LAB_RXE"], os.environ["LAB_SIW"]
SIZE = 12_000_003


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.002)


def restart_server(resume):
    run("lab-nfsd", "stop")
    resume()
    run("lab-nfsd", "start")


def replace_device(resume):
    # This ends only when every process has let go of the device.
    with subprocess.Popen(["rdma", "link", "delete", "rxe0"]) as deletion:
        wait_for(lambda: "rxe0" not in run("rdma", "link"))
        resume()
        assert deletion.wait(60) == 0
    run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "rxe-link")


class Recovery(unittest.TestCase):
    def copy_through(self, host, fabric, event):
        data = os.urandom(SIZE)
        local = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        remote = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir=EXPORT)))
        (local / "source").write_bytes(data)
        for paths, target in (((local / "source", f"{host}:{remote}/file"), remote / "file"),
                              ((f"{host}:{remote}/file", local / "back"), local / "back")):
            with subprocess.Popen([NFS3CP, "-v", "-o", f"fabric={fabric}", *paths], stdout=subprocess.PIPE, text=True) as copy:
                partial = target.with_name(f"{target.name}.part{copy.pid}")
                wait_for(lambda: partial.exists() and partial.stat().st_size > 0)
                # Held up until the event has begun, so that it cannot finish first.
                copy.send_signal(signal.SIGSTOP)
                event(lambda: copy.send_signal(signal.SIGCONT))
                counters = dict(map(str.split, copy.communicate(timeout=300)[0].splitlines()))
            self.assertEqual(copy.returncode, 0)
            self.assertGreater(int(counters["reconnects"]), 0)
            self.assertTrue(target.read_bytes() == data, "the copy differs")

    def test_a_copy_outlasts_a_restart_of_the_server(self):
        for host, fabric in (RXE, "verbs"), (SIW, "iwarp"):
            with self.subTest(fabric):
                self.copy_through(host, fabric, restart_server)

    def test_a_copy_outlasts_its_device(self):
        self.copy_through(RXE, "verbs", replace_device)

    def test_our_listener_outlasts_its_device(self):
        with listener(RXE, "fabric=verbs") as address:
            run(RPCPING, "-c", 1, address)
            replace_device(lambda: None)
            wait_for(lambda: attempt(RPCPING, "-c", 1, "-o", "fabric=verbs", address).returncode == 0)
            report = json.loads(run(RPCPING, "--json", "-c", 3, "--op", "echo", "--size", "100K", "--verify", address))
        self.assertEqual((report["device"], report["errors"]), ("rxe0", 0))
