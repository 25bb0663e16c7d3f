"""Against Linux's NFS server on this host, which exports RPCRDMA_TEST_EXPORT on RDMA and TCP.

RPCRDMA_TEST_ROUTES lists the ways to it, as ADDRESS,FABRIC pairs.
"""

import json
import os
import pathlib
import tempfile
import unittest

from programs import BUILD, NFS3CP, RPCPING, attempt, listener, run

EXPORT = pathlib.Path(os.environ["RPCRDMA_TEST_EXPORT"])
ROUTES = [pair.split(",") for pair in os.environ["RPCRDMA_TEST_ROUTES"].split()]
FULL_SIZE = 20_000_003


class LinuxServer(unittest.TestCase):
    def setUp(self):
        self.assertTrue(ROUTES)
        self.local = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.remote = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir=EXPORT)))

    def round_trip(self, host, size, *flags):
        """Returns the counters of the copy out, and of the copy back."""
        data = os.urandom(size)
        source, there, back = self.local / "source", self.remote / "file", self.local / "back"
        source.write_bytes(data)
        there.write_bytes(b"longer than some of the files")
        counters = []
        for paths in (source, f"{host}:{there}"), (f"{host}:{there}", back):
            lines = run(NFS3CP, "-v", *flags, *paths).splitlines()
            counters.append({name: int(value) if value.isdigit() else value for name, value in map(str.split, lines)})
        self.assertTrue(there.read_bytes() == data, "the server has other bytes")
        self.assertTrue(back.read_bytes() == data, "other bytes came back")
        return counters

    def test_files_go_there_and_back(self):
        for host, fabric in ROUTES:
            for size in 0, 1, 3, 4097, 100_001, FULL_SIZE:
                with self.subTest(host=host, fabric=fabric, size=size):
                    out, back = self.round_trip(host, size, "-o", f"fabric={fabric}")
                    self.assertEqual((out["transport"], back["transport"]), (fabric, fabric))
                    self.assertEqual(out["read_chunk_bytes"], size if size > 4096 else 0)
                    self.assertEqual(back["write_chunk_bytes"], size)
                    # siw would go on sending from the caller's memory after a call has failed.
                    copied = out["read_chunk_bytes"] if (host, fabric) == (os.environ.get("LAB_SIW"), "verbs") else 0
                    for counters, bounced in (out, copied), (back, 0):
                        self.assertEqual(sum(n for name, n in counters.items() if name.startswith("bounced")), bounced)
                        self.assertEqual(counters["reconnects"], 0)

    def test_without_announced_buffers_the_data_goes_through_the_pool(self):
        for host, fabric in ROUTES:
            with self.subTest(host=host, fabric=fabric):
                out, back = self.round_trip(host, FULL_SIZE, "-n", "-o", f"fabric={fabric}")
                self.assertEqual((out["read_chunk_bytes"], back["write_chunk_bytes"]), (FULL_SIZE, FULL_SIZE))
                self.assertEqual(out["bounced_unannounced_bytes"], FULL_SIZE)
                self.assertEqual(back["bounced_unannounced_bytes"], FULL_SIZE)

    def test_the_same_program_on_tcp(self):
        self.assertEqual(self.round_trip(ROUTES[0][0], 100_001, "-t", "tcp"), [{"transport": "tcp"}] * 2)

    def test_a_missing_file_leaves_the_local_one_alone(self):
        (self.local / "kept").write_text("kept")
        done = attempt(NFS3CP, f"{ROUTES[0][0]}:{self.remote}/missing", self.local / "kept")
        self.assertEqual(done.returncode, 1)
        self.assertIn("No such file", done.stderr)
        self.assertEqual((self.local / "kept").read_text(), "kept")

    def test_a_file_survives_being_copied_onto_itself(self):
        file = self.remote / "file"
        file.write_text("kept")
        run(NFS3CP, file, f"{ROUTES[0][0]}:{file}")
        run(NFS3CP, f"{ROUTES[0][0]}:{file}", file)
        self.assertEqual((list(self.remote.iterdir()), file.read_text()), ([file], "kept"))

    def test_ping(self):
        for host, fabric in ROUTES:
            with self.subTest(host=host, fabric=fabric):
                output = run(RPCPING, "-c", 2, "-W", 60, "-o", f"fabric={fabric}", host)
                self.assertRegex(output, f"on {fabric}.*: inline 4096/4096, credits .*\nNFS is served in versions 3, 4; calling version 4")
        self.assertIn("on verbs", run(RPCPING, "-c", 2, ROUTES[0][0]))
        self.assertIn("try 3 to 4", attempt(RPCPING, "-c", 1, ROUTES[0][0], 100003, 9).stderr)

    def test_the_devices_that_ping_lists(self):
        devices = json.loads(run(RPCPING, "--devices", "--json"))["devices"]
        for host in (host for host, fabric in ROUTES if fabric == "verbs"):
            with self.subTest(host):
                (device,) = (each for each in devices if host in each["addresses"])
                report = json.loads(run(RPCPING, "--json", "-c", 1, "-W", 60, host))
                self.assertEqual((device["name"], device["error"]), (report["device"], None))
                self.assertEqual(device["windows"], report["connection"]["remote_invalidation"])
                self.assertRegex(run(RPCPING, "--devices"), f"{device['name']}: {device['network']}\n  addresses: .*{host}")
        known = {"rxe0": "RoCE", "siw0": "iWARP"}
        self.assertEqual([each for each in devices if each["network"] != known.get(each["name"], each["network"])], [])

    def test_what_ping_says_on_a_device(self):
        host = ROUTES[0][0]
        with listener(host) as address:
            self.assertRegex(run(RPCPING, "--sweep", "-c", 1, "-W", 60, "--verify", address), r"2K +inline(?s:.*)4M +chunk.*\n +4M +long")
            without_capabilities = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
            short = attempt("prlimit", "--memlock=65536", *without_capabilities, RPCPING, "-c", 1, "-W", 60, address)
        self.assertEqual(short.returncode, 1)
        self.assertRegex(short.stderr, "^rdma_rpcping: memory: .*RLIMIT_MEMLOCK is 64 KiB.*ulimit -l")
        refused = attempt(RPCPING, "-c", 1, "-W", 60, address)
        self.assertEqual(refused.returncode, 1)
        self.assertRegex(refused.stderr, "^rdma_rpcping: connect: .* on verbs: connection refused.*\n.*try -o fabric=iwarp")
        for fabric, stage in ("verbs", "route"), ("auto", "connect"):
            astray = attempt(RPCPING, "-c", 1, "-W", 60, "-o", f"fabric={fabric}", "127.0.0.1:" + address.split(":")[-1])
            self.assertEqual(astray.returncode, 1)
            self.assertRegex(astray.stderr, f"^rdma_rpcping: {stage}: .*\n.*leaves from 127.0.0.1, which is on no RDMA device.*--devices")

    def test_bindings_and_backchannel(self):
        for host, fabric in ROUTES:
            with self.subTest(host=host, fabric=fabric):
                self.assertIn("All tests passed", run(BUILD / "test/interop/linux-tests", HOST=host, FABRIC=fabric))
