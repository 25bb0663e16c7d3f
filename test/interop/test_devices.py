"""The suites on each RDMA device in RPCRDMA_TEST_DEVICES, a list of IPV4,IPV6 pairs."""

import json
import os
import unittest

from programs import BUILD, RPCPING, attempt, listener, run

DEVICES = [pair.split(",") for pair in os.environ["RPCRDMA_TEST_DEVICES"].split()]
USUAL_LIMIT = 8 << 20


def unprivileged(limit):
    """What to put before a command, so that it may lock that many bytes."""
    without_capabilities = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    return ["prlimit", f"--memlock={limit}", *without_capabilities]


class Devices(unittest.TestCase):
    def suite(self, program):
        self.assertTrue(DEVICES)
        for host, host6 in DEVICES:
            with self.subTest(host):
                output = run(BUILD / "test" / program, "[fabric]", FABRIC="verbs", HOST=host, HOST6=host6)
                self.assertIn("All tests passed", output)

    def test_protocol(self):
        self.suite("core-tests")

    def test_table_and_asio(self):
        self.suite("api-tests")

    def test_libtirpc(self):
        self.suite("tirpc/tirpc-tests")


class LockedMemory(unittest.TestCase):
    hosts = [host for host, _ in DEVICES]
    first_to_be_locked = "60 KiB"
    limited = staticmethod(unprivileged)

    def test_both_ends_within_the_usual_memory_limit(self):
        for host in self.hosts:
            with self.subTest(host), listener(host, under=self.limited(USUAL_LIMIT)) as address:
                report = json.loads(run(*self.limited(USUAL_LIMIT), RPCPING, "--json", "-W", 60, "-c", 48, "--depth", 16,
                                        "--op", "echo", "--size", "1M", "--verify", address))
                self.assertEqual((report["fabric"], report["calls"], report["errors"]), ("verbs", 48, 0))
                self.assertGreater(report["counters"]["memory_waits"], 0)

    def test_threads_within_the_usual_memory_limit(self):
        for host in self.hosts:
            with self.subTest(host):
                counters = run(*self.limited(USUAL_LIMIT), BUILD / "test/interop/threads", HOST=host)
                self.assertRegex(counters, r"^verbs: 32 calls, [1-9]\d* waits")

    def test_too_low_a_limit_is_explained(self):
        for host in self.hosts:
            with self.subTest(host), listener(host) as address:
                for limit, size, needed in (1 << 20, "2M", "4096 KiB"), (1 << 16, "0", self.first_to_be_locked):
                    done = attempt(*self.limited(limit), RPCPING, "-c", 1, "--op", "echo", "--size", size, address)
                    self.assertEqual(done.returncode, 1)
                    self.assertRegex(done.stderr, f"cannot lock {needed}.*RLIMIT_MEMLOCK is {limit >> 10} KiB.*ulimit -l")
