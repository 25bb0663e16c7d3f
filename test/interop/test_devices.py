"""The suites on each RDMA device in RPCRDMA_TEST_DEVICES, a list of IPV4,IPV6 pairs."""

import json
import os
import unittest

from programs import BUILD, RPCPING, listener, run

DEVICES = [pair.split(",") for pair in os.environ["RPCRDMA_TEST_DEVICES"].split()]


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

    def test_rpcping_within_the_usual_memory_limit(self):
        limited = ["prlimit", "--memlock=8388608"]
        if os.geteuid() == 0:
            limited += ["setpriv", "--bounding-set=-ipc_lock"]
        for host, _ in DEVICES:
            with self.subTest(host), listener(host) as address:
                report = json.loads(run(*limited, RPCPING, "--json", "-W", 60, "-c", 48, "--depth", 16,
                                        "--op", "echo", "--size", "1M", "--verify", address))
                self.assertEqual((report["fabric"], report["calls"], report["errors"]), ("verbs", 48, 0))
                self.assertGreater(report["counters"]["memory_waits"], 0)
