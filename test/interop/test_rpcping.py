"""rdma_rpcping and the examples, on the built-in fabric."""

import json
import os
import pathlib
import pty
import re
import signal
import socket
import subprocess
import sys
import unittest

import fakes
from programs import BUILD, NFS3CP, RPCPING, attempt, listener, run

ROOT = pathlib.Path(__file__).resolve().parents[2]
COMPLETION = ROOT / "tools/rpcping/completion.bash"
# A host with no network but loopback, no RDMA device, and two addresses for the name `both`.
LONELY_HOST = """
    [ ! -d /dev/infiniband ] || mount -t tmpfs none /dev/infiniband
    printf '127.0.0.1 both only4\\n::1 both\\n' >/etc/hosts
    echo 'nameserver 127.0.0.1' >/etc/resolv.conf
    exec "$@"
"""


def on_a_lonely_host(*command):
    return attempt(ROOT / "tools/sandbox", "sh", "-c", LONELY_HOST, "-", *command)


def start_listener(case, *flags):
    """Returns what it says of itself."""
    process = case.enterContext(subprocess.Popen([RPCPING, "--listen", "--json", "--duration", "300", *flags], stdout=subprocess.PIPE))
    case.addCleanup(process.terminate)
    return json.loads(process.stdout.readline())


class Ping(unittest.TestCase):
    def setUp(self):
        self.address = self.enterContext(listener("127.0.0.1", "max_message=2M"))

    def test_a_line_per_reply_and_a_summary(self):
        lines = run(RPCPING, "-c", 3, self.address, 12345, 6).splitlines()
        self.assertRegex(lines[0], r"^127.0.0.1:\d+ on iwarp: inline 5120/5120, credits \d\d, remote invalidation offered, CRC on$")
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
            while not ping.stdout.readline().startswith("call 1: "):
                self.assertIsNone(ping.poll())
            ping.send_signal(signal.SIGINT)
            self.assertRegex(ping.stdout.read(), "0 failed.*\nlatency min/p50/p99/max")
        self.assertEqual(ping.returncode, 0)

    def test_it_finds_the_versions_and_calls_the_highest(self):
        asked = []

        def answer(xid, version):
            asked.append(version)
            return fakes.accepted(xid, 0) if version in (2, 4) else fakes.accepted(xid, 2, 2, 5)

        with fakes.server(fakes.iwarp(answer)) as address:
            lines = run(RPCPING, "-c", 2, "-W", 60, "-o", "crc=off,invalidate=off", address).splitlines()
        self.assertRegex(lines[0], "inline 1024/1024, credits [67], remote invalidation off, CRC off$")
        self.assertEqual(lines[1], "NFS is served in versions 2, 4; calling version 4")
        self.assertEqual(asked, [0, 2, 3, 4, 5, 4, 4])
        self.assertIn("NFS is served in any version; calling version 3", run(RPCPING, "-c", 1, self.address))

    def test_programs_by_name_or_number(self):
        for program in "mountd", "MOUNTD", "100005", "0x186a5":
            self.assertIn("program 100005 is served", run(RPCPING, "-c", 1, self.address, program))

    def test_one_family_or_whichever_answers(self):
        def servers(listen, *flags):
            script = f"""
                {{ "$0" --listen --duration 60 {listen} & }} | {{
                    read -r _
                    for flag in {" ".join(flags)}; do "$0" --json -c 1 $flag both; done
                }}"""
            reports = map(json.loads, on_a_lonely_host("sh", "-c", script, RPCPING).stdout.splitlines())
            return [report["stage"] or report["connection"]["server"] for report in reports]

        four, six = "127.0.0.1:20049", "[::1]:20049"
        self.assertEqual(servers(":20049", "-4", "-6"), [four, six])
        self.assertEqual(servers("-4 :20049", "-q", "-6"), [four, "connect"])
        self.assertEqual(servers("-6 both", "-q", "-4"), [six, "connect"])

    def test_flags_as_people_type_them(self):
        def outcome(*arguments):
            report = json.loads(run(RPCPING, "--json", "-c", 2, *arguments))
            return report["connection"], report["counters"]["write_chunk_bytes"]

        port = self.address.split(":")[1]
        clean = outcome("--op", "read", "--size", 1572864, "-o", "crc=off,inline=2048", f"127.0.0.1:{port}")
        self.assertEqual((clean[0]["send_threshold"], clean[1]), (2048, 2 * 1572864))
        for typed in (
            ["--op=READ", "--size=1536k", "-W5s", "-i", "1ms", "-o", " CRC = No ,, Inline=2K,", f" 127.0.0.1:{port} "],
            ["127.0.0.1", "--size", "1.5 MiB", "--op", "Read", "-W", "1min", "-ocrc=0", "-o", f"inline=2KiB,port={port}"],
        ):
            self.assertEqual(outcome(*typed), clean)

    def test_a_long_run_ends_with_a_histogram(self):
        output = run(RPCPING, "-c", 500, self.address)
        self.assertNotIn("call 1:", output)
        rows = [tuple(map(int, row)) for row in re.findall(r"^ *(\d+) to +(\d+) us +(\d+)", output, re.M)]
        self.assertEqual(sum(count for _, _, count in rows), 500)
        low, high = map(float, re.search(r"max = ([\d.]+)/.*/([\d.]+) us", output).groups())
        self.assertTrue(rows[0][0] <= low * 1.02 and low * 0.98 <= rows[0][1], output)
        self.assertTrue(rows[-1][0] <= high * 1.02 and high * 0.98 <= rows[-1][1], output)

    def test_progress_shows_on_a_terminal_and_nowhere_else(self):
        ours, terminal = pty.openpty()
        self.addCleanup(os.close, ours)
        command = [RPCPING, "--json", "--duration", "300", self.address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as ping:
            os.close(terminal)
            progress = os.read(ours, 100)
            ping.send_signal(signal.SIGINT)
            self.assertEqual(json.load(ping.stdout)["errors"], 0)
        self.assertRegex(progress, rb"^\r\d+%: \d+ calls")
        self.assertEqual(attempt(RPCPING, "--duration", 0.7, self.address).stderr, "")

    def test_devices_on_a_host_without_any(self):
        self.assertRegex(on_a_lonely_host(RPCPING, "--devices").stdout, "built in: iWARP on TCP")
        devices = json.loads(on_a_lonely_host(RPCPING, "--devices", "--json").stdout)["devices"]
        self.assertEqual([device for device in devices if not device["error"]], [])


class Sweep(unittest.TestCase):
    def test_each_size_with_its_path_beside_tcp(self):
        ports = start_listener(self, "127.0.0.1:0", "--tcp", "0")
        for op in "read", "write", "echo":
            with self.subTest(op):
                rows = json.loads(run(RPCPING, "--sweep", "--json", "-W", 60, "-c", 3, "--verify", "--op", op,
                                      f"127.0.0.1:{ports['port']}"))["sweep"]
                self.assertEqual([(row["size"], row["path"]) for row in rows],
                                 [(size, "inline") for size in (0, 64, 256, 1024, 2048, 4096)]
                                 + [(4096 << 2 * i, path) for i in range(1, 6) for path in ("chunk", "long")])
                for row in rows:
                    for way in [row] if row["path"] == "long" else [row, row["tcp"]]:
                        self.assertEqual(way["calls"], 3)
                        self.assertAlmostEqual(way["bytes_per_second"] / way["calls_per_second"],
                                               row["size"] * (2 if op == "echo" else 1), delta=1)
        table = run(RPCPING, "--sweep", "-c", 1, "--size", "16K", f"127.0.0.1:{ports['port']}")
        self.assertRegex(table, r"size +path .* TCP: calls/s.*\n +0 +inline( +[\d.]+){6}\n(.*\n){6} +16K +long( +[\d.]+){3}\n$")

    def test_without_tcp_and_up_to_a_failure(self):
        with listener("127.0.0.1", "max_message=2M") as address:
            done = attempt(RPCPING, "--sweep", "--json", "-c", 1, address)
        report = json.loads(done.stdout)
        self.assertEqual((done.returncode, report["sweep"][-1]["size"]), (1, 1 << 20))
        self.assertEqual({row["tcp"] for row in report["sweep"]}, {None})
        self.assertEqual(report["error"], "the server answered SYSTEM_ERR; see its log")

    def test_the_tcp_port_keeps_to_allow_and_to_max_message(self):
        port = start_listener(self, "127.0.0.1:0", "--tcp", "0", "-o", "allow=127.0.0.2,max_message=1K")["tcp_port"]
        null = fakes.words(0x8000_0028, 9, 0, 2, 1, 1, 0, 0, 0, 0, 0)
        for source, record, expected in (
            ("127.0.0.1", b"", b""),
            ("127.0.0.2", fakes.words(0x8000_0401), b""),
            ("127.0.0.2", null, fakes.words(0x8000_0018, 9, 1, 0, 0, 0, 0)),
        ):
            with socket.create_connection(("127.0.0.1", port), 20, (source, 0)) as peer:
                peer.sendall(record)
                self.assertEqual(peer.recv(100), expected)


class Failures(unittest.TestCase):
    """Each has a stage, a cause and a next step: on standard error, and in JSON."""

    def check(self, done, stage, *patterns, status=1):
        report = json.loads(done.stdout)
        self.assertEqual((done.returncode, report["stage"], report["errors"]), (status, stage, 1), done.stderr)
        advice = "".join(f"  {line}\n" for line in (report["advice"] or "").splitlines())
        self.assertEqual(done.stderr, f"rdma_rpcping: {stage}: {report['error']}\n{advice}")
        for pattern in patterns:
            self.assertRegex(done.stderr, pattern)

    def ping(self, *arguments):
        return attempt(RPCPING, "--json", "-c", 5, "-W", 60, *arguments, timeout=50)

    def against(self, behave, *arguments):
        with fakes.server(behave) as address:
            return self.ping("-o", "crc=off", address, *arguments)

    def test_unknown_host(self):
        self.check(on_a_lonely_host(RPCPING, "--json", "nowhere"), "lookup", "unknown host 'nowhere'.*spelling")
        self.check(on_a_lonely_host(RPCPING, "--json", "-6", "only4"), "lookup", "no IPv6 address; leave out -6")

    def test_a_silent_name_server(self):
        hold_port = """if True:
            import os, socket, sys
            silent = socket.socket(type=socket.SOCK_DGRAM)
            silent.bind(("127.0.0.1", 53))
            silent.set_inheritable(True)
            os.execv(sys.argv[1], sys.argv[1:])"""
        done = on_a_lonely_host(sys.executable, "-c", hold_port, RPCPING, "--json", "-W", "200ms", "nowhere")
        self.check(done, "lookup", "no name server answered for 'nowhere' in time; check /etc/resolv.conf")

    def test_no_device(self):
        done = on_a_lonely_host(RPCPING, "--json", "-o", "fabric=verbs", "127.0.0.1")
        self.check(done, "device", "no RDMA device", "fabric=iwarp", "rdma link add")

    def test_no_route(self):
        self.check(on_a_lonely_host(RPCPING, "--json", "192.0.2.1"), "route", "no route to 192.0.2.1; see `ip route`")

    def test_refused_on_a_host_without_a_device(self):
        self.check(on_a_lonely_host(RPCPING, "--json", "127.0.0.1"), "connect", "127.0.0.1:20049 on iwarp: connection refused",
                   "may speak only RoCE or InfiniBand.*no RDMA device", "echo rdma 20049 >/proc/fs/nfsd/portlist")

    def test_rejected(self):
        self.check(self.against(lambda stream: fakes.start(stream, fakes.REJECT)), "handshake", "rejected.*its log")
        with listener("127.0.0.1", "allow=192.0.2.0/24") as address:
            self.check(self.ping(address), "handshake", "see its log")

    def test_a_silent_peer(self):
        self.check(self.against(lambda stream: None, "-W", 0.2), "connect", "stayed silent", "-W .* firewall")

    def test_a_peer_that_falls_silent(self):
        for version in [], ["nfs", 3]:
            done = self.against(fakes.iwarp(lambda xid, version: None), *version, "-W", 2)
            self.check(done, "call", "no answer came in time", "see its log")

    def test_not_iwarp(self):
        done = self.against(lambda stream: stream.write(b"SSH-2.0-\x1b[2J and so on\r\n"))
        self.check(done, "handshake", r"does not speak iWARP: it began with 'SSH-2.0-\\x1b.*check the port")

    def test_err_vers(self):
        done = self.against(fakes.iwarp(lambda xid, _: fakes.words(xid, 1, 1, fakes.RDMA_ERROR, fakes.ERR_VERS, 2, 2)))
        self.check(done, "call", "ERR_VERS", "Enable version 1")

    def test_denied(self):
        self.check(self.against(fakes.iwarp(lambda xid, _: fakes.reply(xid, 1, 1, 5))), "program", "denied.*credentials")

    def test_program_or_version_not_served(self):
        command = [BUILD / "docs/examples/fetch-server", "127.0.0.1:0", __file__]
        server = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.addCleanup(server.terminate)
        address = f"127.0.0.1:{int(server.stdout.readline())}"
        self.assertEqual(json.loads(self.ping(address, "0x20049002").stdout)["versions"], [1])
        self.check(self.ping(address), "program", "program 100003 is not served there; check PROGRAM")
        self.check(self.ping(address, "0x20049002", 2), "program", "version 2 of .* is not served; try 1 to 1")
        self.check(self.ping("--sweep", address), "program", "need `rdma_rpcping --listen` at the other end")

    def test_wrong_data(self):
        done = self.against(fakes.iwarp(lambda xid, _: fakes.accepted(xid, 0, 4, 0)), "--op", "read", "--size", 4, "--verify")
        self.check(done, "data", "did not arrive as it was sent")

    def test_only_the_listener_names_its_limit(self):
        for options, flags, stage, limit in (
            ("max_message=2M", ["--op", "write", "--size", "3M"], "call", "`max_message`"),
            ("max_message=2M", ["--op", "read", "--size", "3M"], "program", "`max_message`"),
            ("allow=192.0.2.0/24", [], "handshake", "`allow`"),
        ):
            command = [RPCPING, "--listen", "127.0.0.1:0", "--json", "--duration", "300", "-o", options]
            with self.subTest(stage), subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
                try:
                    done = self.ping(*flags, f"127.0.0.1:{json.loads(server.stdout.readline())['port']}")
                finally:
                    server.terminate()
                self.check(done, stage, "log")
                self.assertNotRegex(done.stderr, "max_|allow|limit")
                self.assertIn(limit, server.stderr.read())

    def test_a_port_in_use(self):
        with listener("127.0.0.1") as address:
            self.check(self.ping("--listen", address), "listen", "already in use")

    def test_usage(self):
        for arguments, cause in (
            (["-o", "credtis=4"], "did you mean 'credits'"),
            (["--op", "ping"], "null, read, write or echo"),
            (["--op", "read", "--size", "4KB"], "--size takes"),
            (["--size", "4K"], "--size needs --op"),
            (["--op", "read", "--size", "8M", "--depth", "4096"], "1G at most"),
            (["-c", "0"], "-c takes"),
            (["-W", "0,2"], "-W takes"),
            (["-4", "-6"], "excludes"),
            (["--sweep", "--depth", "2"], "excludes"),
            (["--tcp", "1"], "requires --listen"),
            (["nsf"], "PROGRAM takes a number, or a name"),
            (["--frobnicate"], "--frobnicate"),
        ):
            with self.subTest(cause), listener("127.0.0.1") as address:
                self.check(attempt(RPCPING, "--json", address, *arguments), "usage", cause, status=2)
        done = attempt(RPCPING)
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        self.assertEqual(attempt(NFS3CP, "here", "there").returncode, 2)


class Manual(unittest.TestCase):
    def setUp(self):
        self.address = self.enterContext(listener("127.0.0.1"))

    def complete(self, typed):
        script = 'source "$0"; COMP_LINE="x $2" COMP_POINT=999; _rdma_rpcping "$1"; echo "${COMPREPLY[@]}"'
        return run("bash", "-c", script, COMPLETION, RPCPING, typed).split()

    def test_help_fits_a_screen_and_has_examples(self):
        lines = run(RPCPING, "--help").splitlines()
        self.assertLess(len(lines), 24)
        self.assertLessEqual(max(map(len, lines)), 80)
        self.assertIn("Examples:", lines)

    def test_help_the_man_page_and_completion_have_the_same_flags(self):
        def flags(text):
            return set(re.findall(r"(?<![\w-])(--[a-z]+|-\w\b)", text)) | {"--help", "--version"}

        self.assertEqual(flags(run(RPCPING, "--help")), set(self.complete("-")))
        self.assertEqual(flags((ROOT / "docs/man/rdma_rpcping.1.scd").read_text()), set(self.complete("-")))

    def test_completion(self):
        for typed, expected in (
            ("--de", ["--depth", "--devices"]),
            ("--op e", ["echo"]),
            ("-c ", []),
            ("-o fab", ["fabric="]),
            ("-o fabric=a", ["auto", "all"]),
            ("-o fabric=iwarp,cre", ["iwarp,credits="]),
            ("-o fabric=iwarp,crc=", ["on", "off"]),
            ("-c 3 [::1]:20049 moun", ["mountd"]),
        ):
            self.assertEqual(self.complete(typed), expected, typed)

    def test_the_manual_has_every_json_key(self):
        manual = (ROOT / "docs/rdma_rpcping.md").read_text()
        for arguments in [self.address], ["--sweep", "--size", 0, self.address], ["--devices"]:
            text = re.sub(r'"counters":{.*?}', "", run(RPCPING, "--json", "-c", 1, *arguments))
            self.assertEqual([key for key in re.findall(r'"(\w+)":', text) if f"`{key}`" not in manual], [])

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
