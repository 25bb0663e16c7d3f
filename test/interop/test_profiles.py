"""Only in the lab: rxe with the limits and quirks of each adapter in profiles.hpp."""

import errno
import json
import pathlib
import re
import resource
import signal
import subprocess
import tempfile
import unittest

import test_device_limits
import test_devices
from programs import BUILD, RPCPING, attempt, listener, run
from test_devices import unprivileged
from test_recovery import RXE, wait_for

PROFILES = re.findall(r'^    \{"([\w-]+)",', pathlib.Path(__file__).with_name("profiles.hpp").read_text(), re.MULTILINE)
WITH_WINDOWS = "mlx5", "mlx4", "e810-roce-64", "e810-iwarp-64"
WITHOUT_CONNECTIONS = "mana-44", "mana-45", "efa"
NO_CONNECTIONS = "the RDMA device rxe0 has no reliable connections"


def imitating(profile, **settings):
    """What to put before a command. profile_layer.cpp lists the settings."""
    return ["env", f"LD_PRELOAD={BUILD}/test/interop/profile-layer.so", f"RPCRDMA_TEST_PROFILE={profile}",
            *(f"RPCRDMA_TEST_{name}={value}" for name, value in settings.items())]


def rxe_as(profile):
    devices = json.loads(run(*imitating(profile), RPCPING, "--devices", "--json"))["devices"]
    return next(each for each in devices if each["name"] == "rxe0")


class Profiles(unittest.TestCase):
    def setUp(self):
        self.notes = pathlib.Path(self.enterContext(tempfile.NamedTemporaryFile(dir="/run")).name)

    def noting(self, profile, **settings):
        return imitating(profile, NOTES=self.notes, **settings)

    def ping(self, under, *words, connects=1):
        """Gives the report and the layer's notes, if all calls pass on one connection of rxe0."""
        self.notes.write_text("")
        report = json.loads(run(*under, RPCPING, "--json", "-W", 30, *words))
        notes = self.notes.read_text().splitlines()
        self.assertEqual([line for line in notes if line.startswith("fault")], [])
        self.assertEqual((report["device"], report["counters"]["reconnects"], notes.count("connect")),
                         ("rxe0", 0, connects))
        return report, notes

    def test_each_adapter_reads_and_writes(self):
        self.assertGreater(len(PROFILES), 20)
        for profile in sorted(set(PROFILES) - set(WITHOUT_CONNECTIONS)):
            with self.subTest(profile), listener(RXE, under=self.noting(profile)) as address:
                # An echo is a write and a read. The second finds what the first has left behind.
                report, _ = self.ping(self.noting(profile), "-c", 2, "--op", "echo", "--size", "1M", "--verify",
                                      address)
                self.assertEqual(report["counters"]["local_invalidations"], 4 if profile in WITH_WINDOWS else 0)

    def test_the_list_of_devices_shows_only_windows_that_work(self):
        for profile in "mlx5", "e810-iwarp-64", "hns-44", "hns-46", "mana-63":
            with self.subTest(profile):
                self.assertEqual(rxe_as(profile)["windows"], profile in WITH_WINDOWS)

    def test_a_server_that_may_not_invalidate_sends_plainly(self):
        for profile, remote in ("mlx5", 2), ("bnxt_re-44", 0), ("erdma", 0):
            with self.subTest(profile), listener(RXE, "invalidate=on", under=self.noting(profile)) as address:
                report, _ = self.ping(self.noting("mlx5"), "-c", 2, "--op", "read", "--size", "64K", "--verify",
                                      address)
                self.assertEqual(report["counters"]["remote_invalidations"], remote)

    def test_a_server_keeps_to_the_reads_that_its_client_takes(self):
        for profile, most in ("e810-iwarp", range(2, 17)), ("erdma", [1]):
            with self.subTest(profile), listener(RXE, under=self.noting(profile)) as address:
                _, notes = self.ping(self.noting("mlx5"), "-c", 200, "--depth", 64, "--op", "write", "--size", "32K",
                                     address)
                self.assertIn(max(int(line.split()[1]) for line in notes if line.startswith("reads")), most)

    def test_only_siw_is_nudged(self):
        with listener(RXE, under=self.noting("cxgb4", SLOW_MS=300)) as address:
            self.ping(self.noting("cxgb4"), "-c", 1, address)

    def test_a_stale_rejection_is_tried_again(self):
        with listener(RXE) as address:
            self.ping(self.noting("mlx5", STALE=3), "-c", 1, address, connects=4)

    def test_a_server_keeps_its_connections_when_its_bond_fails_over(self):
        with listener(RXE, under=imitating("mlx5", FAILOVER=1)) as address:
            command = RPCPING, "-o", "log=debug", "-c", "1000", "-i", "200ms", "--op", "echo", "--size", "20K", address
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as first:
                self.addCleanup(first.kill)
                next(line for line in first.stdout if line.startswith("call 1:"))
                self.assertEqual(attempt(RPCPING, "-c", 1, address).returncode, 1)
                wait_for(lambda: attempt(RPCPING, "-c", 1, address).returncode == 0)
                first.send_signal(signal.SIGINT)
                afterwards = first.stdout.read()
        self.assertIn(" calls on verbs, 0 failed", afterwards)
        self.assertNotIn("rpcrdma:", afterwards)

    def test_a_device_without_reliable_connections_is_passed_over(self):
        for profile in WITHOUT_CONNECTIONS:
            with self.subTest(profile):
                self.assertIn(NO_CONNECTIONS, rxe_as(profile)["error"])
                with listener(RXE, under=imitating(profile)) as address:
                    report = json.loads(run(*imitating(profile), RPCPING, "--json", "-c", 1, "--op", "echo", "--size",
                                            "1M", "--verify", address))
                self.assertEqual(report["fabric"], "iwarp")

    def test_verbs_on_such_a_device_fails_with_that_cause(self):
        for profile in "mana-44", "efa":
            for words in (RXE, "-c", 1), ("--listen", ":0", "--duration", 1):
                with self.subTest(profile=profile, words=words):
                    done = attempt(*imitating(profile, ALONE=1), RPCPING, "-o", "fabric=verbs", *words)
                    self.assertEqual(done.returncode, 1)
                    self.assertIn(NO_CONNECTIONS, done.stderr)

    def test_an_adapter_that_listens_only_on_ipv4(self):
        with listener("", "fabric=verbs", under=self.noting("erdma")) as address:
            self.ping(self.noting("erdma"), "-c", 1, RXE + address.removeprefix("[]"))

    def test_only_a_lack_of_memory_is_blamed_on_the_limit(self):
        with listener(RXE) as address:
            for error, said in (errno.EIO, "queue pair: Input/output error"), (errno.ENOMEM, "MEMLOCK is 8192 KiB"):
                done = attempt(*unprivileged(8 << 20), *imitating("mlx5", QP_ERRNO=error), RPCPING, "-c", 1, address)
                self.assertIn(said, done.stderr)
                self.assertEqual("RLIMIT_MEMLOCK" in done.stderr, error == errno.ENOMEM)

    def test_a_client_that_gave_up_is_not_taken_for_a_fault_of_the_device(self):
        command = [RPCPING, "--listen", f"{RXE}:0", "--json", "--duration", "300", "-o", "log=info"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = f"{RXE}:{json.loads(server.stdout.readline())['port']}"
                server.send_signal(signal.SIGSTOP)
                wait_for(lambda: attempt(RPCPING, "-c", 1, "-W", 1, address).returncode == 1
                         and run("rdma", "resource", "show", "cm_id").count(f"src-addr {address} ") > 1)
                server.send_signal(signal.SIGCONT)
                run(RPCPING, "-c", 1, "-W", 30, address)
            finally:
                server.kill()
            self.assertIn("the peer left before the connection was set up", server.stderr.read())


class LockedQueues(test_device_limits.LockedMemory, test_devices.LockedMemory):
    """The tests of locked memory again, with queues that count against the limit."""

    hosts = [RXE]
    first_to_be_locked = "the queues of a connection"

    def limited(self, limit):
        return [*unprivileged(limit), *imitating("mlx5")]

    def test_idle_memory_makes_way_for_the_queues_of_a_new_client(self):
        server = self.start(*self.limited(8 << 20), RPCPING, "--listen", f"{RXE}:0", "--json", stdout=subprocess.PIPE)
        address = f"{RXE}:{json.loads(server.stdout.readline())['port']}"
        first = self.start(RPCPING, "-i", 0.5, "-W", 60, "--op", "read", "--size", "4M", address,
                           stdout=subprocess.PIPE)
        wait_for(lambda: first.stdout.readline().startswith("call"))
        first.send_signal(signal.SIGSTOP)
        self.addCleanup(first.kill)
        # The buffer of that reply stays locked for a second or two, and leaves no room for a queue.
        status = pathlib.Path(f"/proc/{server.pid}/status").read_text()
        limit = max(int(re.search(r"VmPin:\s+(\d+)", status)[1]) + 16, 4096) << 10
        resource.prlimit(server.pid, resource.RLIMIT_MEMLOCK, (limit, limit))
        run(RPCPING, "-c", 1, address)
