"""rdma_rpcping and the examples, on the built-in fabric."""

import json
import pathlib
import re
import signal
import subprocess
import unittest

from programs import BUILD, NFS3CP, RPCPING, attempt, listener, run

ROOT = pathlib.Path(__file__).resolve().parents[2]


class Ping(unittest.TestCase):
    def setUp(self):
        self.address = self.enterContext(listener("127.0.0.1", "max_message=2M"))

    def test_a_line_per_reply_and_a_summary(self):
        lines = run(RPCPING, "-c", 3, self.address, 12345, 6).splitlines()
        self.assertIn("on iwarp", lines[0])
        self.assertEqual([line.split(":")[0] for line in lines[1:4]], ["call 1", "call 2", "call 3"])
        self.assertTrue(lines[4].startswith("3 calls on iwarp, 0 failed"))
        self.assertEqual(len(run(RPCPING, "-q", "-c", 3, self.address).splitlines()), 2)

    def test_each_op_in_json(self):
        for op, reads, writes in ("null", 0, 0), ("read", 1, 0), ("write", 0, 1), ("echo", 1, 1):
            with self.subTest(op):
                report = json.loads(run(RPCPING, "--json", "-c", 50, "--depth", 8, "--op", op,
                                        "--size", "100001", "--verify", self.address))
                self.assertEqual((report["fabric"], report["calls"], report["errors"]), ("iwarp", 50, 0))
                self.assertEqual(report["counters"]["write_chunk_bytes"], reads * 50 * 100001)
                self.assertEqual(report["counters"]["read_chunk_bytes"], writes * 50 * 100001)
                self.assertAlmostEqual(report["bytes_per_second"] / report["calls_per_second"],
                                       (reads + writes) * 100001, delta=1)
                self.assertGreater(report["cpu_us_per_call"], 0)
                latencies = [report["latency_us"][key] for key in ("min", "p50", "p99", "max")]
                self.assertEqual(latencies, sorted(latencies))

    def test_an_interval_paces_calls_until_the_duration_is_over(self):
        report = json.loads(run(RPCPING, "--json", "-i", "100ms", "--duration", 0.45, self.address))
        self.assertIn(report["calls"], range(1, 6))

    def test_an_interrupt_gives_the_summary(self):
        with subprocess.Popen([RPCPING, self.address], stdout=subprocess.PIPE, text=True) as ping:
            ping.stdout.readline()
            ping.stdout.readline()
            ping.send_signal(signal.SIGINT)
            self.assertIn("0 failed", ping.stdout.read())
        self.assertEqual(ping.returncode, 0)

    def test_no_answer_is_exit_1_with_its_cause(self):
        for arguments, cause in (
            (["127.0.0.1:1"], "connection refused"),
            (["no..such..host"], "unknown host"),
            (["-o", "fabric=verbs", self.address], "fabric=iwarp"),
            (["--op", "write", "--size", "3M", self.address], "max_message"),
            (["--listen", self.address], "already in use"),
        ):
            with self.subTest(cause):
                done = attempt(RPCPING, "--json", "-c", 5, *arguments)
                self.assertEqual(done.returncode, 1)
                self.assertIn(cause, done.stderr)
                self.assertIn(cause, json.loads(done.stdout)["error"])

    def test_a_usage_error_is_exit_2(self):
        for arguments, cause in (
            (["-o", "credtis=4"], "did you mean 'credits'"),
            (["--op", "ping"], "null, read, write or echo"),
            (["--op", "read", "--size", "4KB"], "--size takes"),
            (["--op", "read", "--size", "8M", "--depth", "4096"], "1G at most"),
            (["-c", "0"], "-c takes"),
            (["-W", "soon"], "-W takes"),
            (["--frobnicate"], "--frobnicate"),
        ):
            with self.subTest(cause):
                done = attempt(RPCPING, *arguments, self.address)
                self.assertEqual((done.returncode, done.stdout), (2, ""))
                self.assertIn(cause, done.stderr)
        self.assertEqual(attempt(RPCPING).returncode, 2)
        self.assertEqual(attempt(NFS3CP, "here", "there").returncode, 2)

    def test_the_manual_has_every_option_as_the_table_has_it(self):
        table = re.findall(r"^(\w+)=(\S+) \((.*)\)\n +(.*)\.$", run(RPCPING, "-o", "help"), re.M)
        manual = re.findall(r"^\| `(\w+)` \| (\S+) \| (.*) \| (.*) \|$", (ROOT / "docs/options.md").read_text(), re.M)
        self.assertGreater(len(table), 10)
        self.assertEqual(manual, table)

    def test_the_manual_has_every_counter(self):
        counters = json.loads(run(RPCPING, "--json", "-c", 1, self.address))["counters"]
        rows = [row.split("|")[1] for row in (ROOT / "docs/counters.md").read_text().splitlines() if row.startswith("| `")]
        self.assertEqual(sorted(re.findall(r"`(\w+)`", "".join(rows))), sorted(counters))

    def test_the_manual_has_every_trace_point(self):
        notes = run("readelf", "--notes", BUILD / "lib/librpcrdma.so")
        manual = re.findall(r"^\| `rpcrdma:(\w+)`", (ROOT / "docs/counters.md").read_text(), re.M)
        self.assertTrue(manual)
        self.assertEqual(set(manual), set(re.findall(r"Provider: rpcrdma\s+Name: (\w+)", notes)))

    def test_the_coroutine_example(self):
        self.assertIn("3 replies", run(BUILD / "docs/examples/coroutines"))
