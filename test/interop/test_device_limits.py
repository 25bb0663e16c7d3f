"""Only in the lab: locked memory, who gets in, and what the kernel does behind a device's back."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import unittest

from programs import BUILD, RPCPING, attempt, listener, run
from test_devices import USUAL_LIMIT, unprivileged
from test_recovery import wait_for

RXE, SIW = os.environ["LAB_RXE"], os.environ["LAB_SIW"]
API_TESTS = BUILD / "test/api-tests"
PORT_RANGE = pathlib.Path("/proc/sys/net/ipv4/ip_local_port_range")


class DeviceLimits(unittest.TestCase):
    def passes(self, *command, host):
        self.assertIn("All tests passed", run(*command, FABRIC="verbs", HOST=host))

    def test_siw_sends_nothing_stale(self):
        self.passes(API_TESTS, "[siw]", host=SIW)
        self.passes(*unprivileged(USUAL_LIMIT), API_TESTS, "siw delivers no call*", host=SIW)

    def test_fork(self):
        self.passes(API_TESTS, "[fork]", host=RXE)
        for host in RXE, SIW:
            self.passes("env", "RDMAV_FORK_SAFE=1", API_TESTS, "[fork-safe]", host=host)

    def test_a_listener_on_loopback_answers_no_device(self):
        with listener("127.0.0.1", "fabric=verbs") as address:
            port = address.rpartition(":")[2]
            for host in RXE, SIW:
                self.assertEqual(attempt(RPCPING, "-c", 1, "-o", "fabric=verbs", f"{host}:{port}").returncode, 1)

    def test_a_listener_keeps_to_its_interface_or_does_not_listen(self):
        with listener(f"{RXE}%rxe-link") as address:
            run(RPCPING, "-c", 1, address.replace("%rxe-link", ""))
        for host in f"{RXE}%siw-link", "0.0.0.0%rxe-link", f"{SIW}%siw-link":
            done = attempt(RPCPING, "--listen", f"{host}:0", "--duration", 1)
            self.assertIn("keeps out the peers of other interfaces", done.stderr)

    def test_siw_finds_a_port_that_tcp_does_not_have(self):
        self.addCleanup(PORT_RANGE.write_text, PORT_RANGE.read_text())
        PORT_RANGE.write_text("40000 40009")
        for port in range(40000, 40008):
            self.enterContext(socket.create_server(("", port)))
        for _ in range(2):
            with listener(SIW, "fabric=verbs", port=20060) as address:
                run(RPCPING, "-c", 1, address)
        with listener(SIW, "fabric=verbs") as address:
            self.assertRegex(address, ":4000[89]$")


class LockedMemory(unittest.TestCase):
    limited = staticmethod(unprivileged)

    def start(self, *command, **how):
        process = self.enterContext(subprocess.Popen([str(word) for word in command], text=True, **how))
        self.addCleanup(process.terminate)
        return process

    def test_idle_clients_leave_room_for_chunks(self):
        log = self.enterContext(tempfile.NamedTemporaryFile("w+"))
        server = self.start(*self.limited(USUAL_LIMIT), RPCPING, "--listen", f"{RXE}:0", "--json", "-o", "log=error",
                            stdout=subprocess.PIPE, stderr=log)
        address = f"{RXE}:{json.loads(server.stdout.readline())['port']}"
        reader = self.start(RPCPING, "--json", "-i", 0.2, "-W", 60, "--op", "read", "--size", "1M", address,
                            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        wait_for(lambda: run("rdma", "resource", "show", "qp").count(f"pid {server.pid} ") == 1)
        for _ in range(4):
            self.start(RPCPING, "-q", "-i", 0.5, "-W", 60, "-o", "nconnect=16", address,
                       stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: "RLIMIT_MEMLOCK is 8192 KiB" in pathlib.Path(log.name).read_text())

        with contextlib.suppress(subprocess.TimeoutExpired):
            reader.wait(3)
        reader.terminate()
        report = json.loads(reader.stdout.read())
        self.assertEqual((report["errors"], report["counters"]["reconnects"]), (0, 0))
        self.assertGreater(report["calls"], 1)
        self.assertNotIn("refused XID", pathlib.Path(log.name).read_text())

    def test_a_server_that_could_serve_nobody_says_so(self):
        done = attempt(*self.limited(64 << 10), RPCPING, "--listen", f"{RXE}:0", "--duration", 1)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "not even one connection.*RLIMIT_MEMLOCK is 64 KiB.*ulimit -l")
        with listener(RXE, under=self.limited(256 << 10)) as address:
            run(RPCPING, "-c", 1, address)
