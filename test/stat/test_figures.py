"""What rpcrdma-stat says of processes whose every call is known."""

import json
import pathlib
import re
import socket
import subprocess
import time

from programs import RPCPING, run
from records import NFS, OWN, opaque, words
from servers import wait_for
from subjects import STAT, WithSubjects, causes, message, read, read_until, rows

REPLY_SIZE = 28
SEQUENCE, PUTFH, GETATTR = words(53) + bytes(32), words(22) + opaque(b"handle"), words(9, 2, 0, 0)


def compound(*operations, **how):
    return message(opaque(b"tag") + words(1, len(operations)) + b"".join(operations), program=NFS, version=4, **how)


class Connections(WithSubjects):
    def test_both_ends_show_the_connection(self):
        server, client = self.pair("credits=20")
        client.call(what := message(bytes(20_000)), 5)
        serving, calling = read(server.pid), read(client.pid)
        self.assertEqual((serving["pid"], serving["command"]), (server.pid, "stat-subject"))
        self.assertEqual([(each["local"], each["fabric"], each["state"]) for each in serving["listeners"]],
                         [(server.address, "iwarp", "listening")])
        (accepted,), (made,) = serving["connections"], calling["connections"]
        by_kernel = run("ss", "-Htn", "state", "established", "dst", server.address).split()[2:]
        self.assertEqual([made["local"], made["peer"]], by_kernel)
        self.assertEqual([accepted["peer"], accepted["local"]], by_kernel)
        for each, role, calls in (accepted, "server", "calls_received"), (made, "client", "calls_sent"):
            self.assertEqual([each[key] for key in ("role", "fabric", "device", "state", "last_error")],
                             [role, "iwarp", None, "established", None])
            self.assertEqual((each["credits_in_use"], each["credits_granted"]), (0, 20))
            self.assertEqual((each["counters"][calls], each["counters"]["long_call_bytes"]), (6, 5 * len(what)))
        self.assertRegex(run(STAT, server.pid),
                         rf"established +server +{server.address} +{made['local']} +iwarp +- +\d+s +0/20 +6 +98\.\dK\n")

    def test_ipv6_and_ipv4_peers_of_one_listener(self):
        server = self.subject().listen(host="")
        port = server.address.rpartition(":")[2]
        for host in "[::1]", "127.0.0.1":
            server.address = f"{host}:{port}"
            self.subject().connect(server)
        self.assertEqual([each["local"] for each in read(server.pid)["connections"]],
                         [f"[::1]:{port}", f"127.0.0.1:{port}"])

    def test_the_counters_are_those_that_the_program_gets(self):
        listener = self.enterContext(subprocess.Popen([RPCPING, "--listen", "127.0.0.1:0", "--json"],
                                                      stdout=subprocess.PIPE))
        self.addCleanup(listener.terminate)
        address = f"127.0.0.1:{json.loads(listener.stdout.readline())['port']}"
        runs = [json.loads(run(RPCPING, "--json", "-c", 50, "--op", op, "--size", "100K", address))["counters"]
                for op in ("read", "write")]
        served = read_until(listener.pid, lambda process: not process["connections"])["counters"]
        self.assertEqual(set(served), set(runs[0]))
        for name in "inline_bytes", "read_chunk_bytes", "write_chunk_bytes":
            self.assertEqual(served[name], sum(each[name] for each in runs), name)
        self.assertEqual(served["calls_received"], sum(each["calls_sent"] for each in runs))
        self.assertEqual((served["pool_bytes"], served["receive_buffer_gets"] > 100), (0, True))

    def test_a_new_connection_starts_at_zero_and_the_process_goes_on(self):
        server, client = self.pair()
        client.call(message(), 9)
        for command in "close", "new-loop":
            client.tell(command)
            read_until(server.pid, lambda process: not process["connections"])
            client.connect(server).call(message(), 2)
        for subject, name in (server, "calls_received"), (client, "calls_sent"):
            process = read(subject.pid)
            self.assertEqual([each["counters"][name] for each in process["connections"]], [2])
            self.assertEqual(process["counters"][name], 14)
            self.assertEqual(sum(row["calls"] for row in process["procedures"]), 14)

    def test_credits_in_use(self):
        server, client = self.pair()
        server.tell("hold")
        for count, size, total in (3, 0, 3), (2, 20_000, 5), (1, 0, 6):
            client.begin(message(bytes(size)), count)
            server.tell("await", total)
            for subject in server, client:
                self.assertEqual(read(subject.pid)["connections"][0]["credits_in_use"], total)
        server.tell("drain")
        process = read_until(server.pid, lambda process: process["connections"][0]["state"] == "draining")
        self.assertEqual(process["listeners"][0]["state"], "draining")
        self.assertGreaterEqual(process["bulk_memory"]["bytes"], 40_000)

    def test_a_lost_connection_keeps_its_error(self):
        server, client = self.pair(client="process_memory=100M")
        server.end()
        process = read_until(client.pid, lambda process: process["connections"][0]["state"] == "disconnected")
        (lost,) = process["connections"]
        self.assertEqual((lost["peer"], lost["local"]), (server.address, None))
        self.assertEqual(process["bulk_memory"], {"bytes": 0, "limit": 100 << 20})
        self.assertIn(f"ago: {lost['last_error']['text']}\n", run(STAT, client.pid))
        client.tell("close")
        self.assertEqual([read(client.pid)["last_error"][key] for key in ("peer", "text")],
                         [server.address, lost["last_error"]["text"]])

    def test_each_path_is_a_connection(self):
        _, client = self.pair(client="nconnect=3")
        all_up = ["established"] * 3
        read_until(client.pid, lambda process: [each["state"] for each in process["connections"]] == all_up)

    def test_peers_turned_away_by_cause(self):
        def refusals(server):
            return {cause: count for cause, count in read(server.pid)["turned_away"].items() if count}

        for cause, options in (("allow", "allow=192.0.2.0/24"), ("max_connections", "max_connections=1"),
                               ("max_connections_per_address", "max_connections_per_address=1"),
                               ("descriptors", "max_connections_by_nofile=1")):
            server = self.subject().listen(options)
            self.subject().connect(server, count=3)
            self.assertEqual(refusals(server), {cause: 3 if cause == "allow" else 2})
        server = self.subject().listen()
        server.tell("refuse")
        self.subject().connect(server)
        with socket.create_connection(server.address.split(":")) as stranger:
            stranger.sendall(b"GET / HTTP/1.0\r\nHost: server\r\n\r\n")
            wait_for(lambda: refusals(server) == {"handshake": 1, "program": 1}, "two refusals")
        self.assertIn("peers turned away: 1 (handshake), 1 (program)\n", run(STAT, server.pid))

    def test_the_threads_of_a_gateway_add_up(self):
        server = self.subject().listen()
        front = self.gateway("tcp://127.0.0.1:0", f"rdma://{server.address}", "insecure,threads=3,drain_timeout=0")
        for peer in [self.connect(front.port) for _ in range(6)]:
            for _ in range(100):
                peer.results_of(message())
        process = read(front.process.pid)
        self.assertEqual((len(process["connections"]), process["counters"]["calls_sent"]), (6, 600))
        self.assertEqual([row["calls"] for row in process["procedures"]], [600])


class Procedures(WithSubjects):
    def test_names_bytes_and_errors_at_both_ends(self):
        server, client = self.pair()
        read4 = words(25) + bytes(28)
        cases = [
            (("nfs", 3, "GETATTR"), message(opaque(b"handle"), program=NFS, version=3), 70, 0),
            (("nfs", 3, "LOOKUP"), message(opaque(b"a") * 2, program=NFS, version=3, procedure=3, result=2), 70, 70),
            (("nfs", 3, "NULL"), message(program=NFS, version=3, procedure=0), 200, 0),
            (("nfs", 4, "READ"), compound(SEQUENCE, PUTFH, read4), 3, 0),
            (("nfs", 4, "GETATTR"), compound(SEQUENCE, PUTFH, GETATTR, result=70), 2, 2),
            (("nfs", 4, "DELEGRETURN"), compound(PUTFH, GETATTR, words(8) + bytes(16)), 1, 0),
            (("nfs", 4, "SEQUENCE"), compound(SEQUENCE), 1, 0),
            (("nfs", 4, "REMOVEXATTR"), compound(SEQUENCE, PUTFH, words(75) + opaque(b"name")), 1, 0),
            (("nfs", 4, "COMPOUND"), compound(words(9999)), 1, 0),
            (("mountd", 3, "EXPORT"), message(program=100005, version=3, procedure=5), 1, 0),
            ((str(OWN), 1, "7"), message(bytes(9000), procedure=7, result=1), 500, 0),
        ]
        for _, what, count, _ in cases:
            client.call(what, count)
        for subject, side in (server, "served"), (client, "sent"):
            found = rows(read(subject.pid))
            for name, what, count, errors in cases:
                row = found[side, *name]
                self.assertEqual([row[key] for key in ("calls", "errors", "call_bytes", "reply_bytes")],
                                 [count, errors, count * len(what), count * REPLY_SIZE], name)

    def test_a_peer_cannot_fill_the_table_with_procedures_that_do_not_exist(self):
        server, client = self.pair()
        for procedure in range(100, 700):
            client.call(message(procedure=procedure, status=3))
        for status in 0, 4:
            client.call(message(procedure=1, status=status), 100)
        self.assertEqual({key[3]: (row["calls"], row["errors"]) for key, row in rows(read(server.pid)).items()},
                         {"NULL": (1, 0), "1": (200, 100), "other": (600, 600)})
        sent = read(client.pid)["procedures"]
        self.assertEqual((len(sent), sum(row["calls"] for row in sent)), (511, 801))

    def test_waiting_for_a_credit_is_timed_apart_from_the_round_trip(self):
        """Each time has a bound that the test's own clock gives, however slow the machine is."""
        server, client = self.pair("credits=2")
        first, second = (message(opaque(b"handle"), program=NFS, version=3, procedure=each) for each in (1, 18))
        client.call(message(opaque(b"handle"), program=NFS, version=3, procedure=19))
        server.tell("hold")
        start = time.monotonic()
        client.begin(first)
        server.tell("await", 1)
        client.begin(second)
        time.sleep(held := 0.3)
        released = time.monotonic()
        server.tell("answer")
        client.tell("finish")
        end = time.monotonic()
        sent, served = rows(read(client.pid)), rows(read(server.pid))
        for row in sent["sent", "nfs", 3, "GETATTR"], served["served", "nfs", 3, "GETATTR"]:
            self.assertTrue(held <= row["mean_seconds"] <= end - start, row)
        self.assertLess(sent["sent", "nfs", 3, "GETATTR"]["mean_wait_seconds"], released - start - held)
        waiting = sent["sent", "nfs", 3, "FSSTAT"]
        self.assertTrue(held <= waiting["mean_wait_seconds"] <= end - start, waiting)
        self.assertLessEqual(waiting["mean_seconds"], end - released)

    def test_a_sample_stands_for_all_frequent_calls(self):
        _, client = self.pair()
        client.call(message(), 5000)
        figures = {key.partition("{")[0]: value for key, value in self.metrics(client.pid).items() if '"1"}' in key}
        self.assertAlmostEqual(figures["rpcrdma_procedure_timed_calls_total"], 5000, delta=127)

    def test_a_timeout_is_an_error(self):
        server, client = self.pair()
        server.tell("hold")
        client.call(message(), 2, timeout_ms=20)
        process = read_until(client.pid, lambda process: process["counters"]["timeouts"] == 2)
        self.assertEqual(rows(process)["sent", str(OWN), 1, "1"]["errors"], 2)

    def watch(self, *arguments):
        """Returns when it has taken its first reading."""
        tool = self.enterContext(subprocess.Popen([STAT, "-i", "0.2", *map(str, arguments)], stdout=subprocess.PIPE,
                                                  stderr=subprocess.PIPE, text=True))
        self.addCleanup(tool.kill)
        return tool, tool.stdout.readline()

    def test_intervals_hold_each_call_once(self):
        server, client = self.pair()
        tool, first = self.watch("--json", server.pid)
        self.assertEqual(json.loads(first)["processes"][0]["interval"]["procedures"], [])
        client.call(message(), 300)
        calls = 0
        while calls < 300:
            interval = json.loads(tool.stdout.readline())["processes"][0]["interval"]
            self.assertGreaterEqual(interval["seconds"], 0.2)
            calls += sum(row["calls"] for row in interval["procedures"])
        self.assertEqual(calls, 300)
        server.end()
        self.assertEqual(tool.wait(60), 1)
        self.assertRegex(tool.stderr.read(), f"^rpcrdma-stat: process {server.pid}: ")

    def test_an_interval_holds_no_earlier_calls_of_a_process_that_appears(self):
        server, client = self.pair()
        client.call(message(), 300)
        (other := self.directory() / "other").touch()
        client.tell("close-all", other)
        tool, _ = self.watch("--json")
        client.connect(server)
        for line in tool.stdout:
            if process := next((each for each in json.loads(line)["processes"] if each["pid"] == client.pid), None):
                break
        self.assertEqual((process["counters"]["calls_sent"], process["interval"]["procedures"]), (301, []))

    def test_rates_as_text(self):
        _, client = self.pair()
        tool, _ = self.watch("-c", 100, client.pid)
        client.call(what := message(opaque(bytes(4000)), program=NFS, version=3, result=70))
        heading = next(line for line in tool.stdout if "SENT" in line)
        self.assertEqual(re.split("  +", heading.strip()),
                         ["SENT", "PROCEDURE", "CALLS/s", "CALL kB/s", "REPLY kB/s", "ERRORS", "RTT ms", "WAIT ms"])
        *name, calls, kilobytes, _, errors, _, _ = tool.stdout.readline().split()
        self.assertEqual((name, errors), (["nfs", "v3", "GETATTR"], "1"))
        self.assertTrue(0 < float(calls) <= 5)
        self.assertAlmostEqual(float(kilobytes), float(calls) * len(what) / 1024, delta=0.3)
        self.assertEqual(run(STAT, "-i", "10ms", "-c", 3, client.pid).count("no call has ended"), 3)


class Hints(WithSubjects):
    def test_none_for_a_sound_process(self):
        for subject in self.pair():
            self.assertEqual(causes(read(subject.pid)), [])

    def test_calls_wait_for_credits(self):
        server, client = self.pair("credits=4")
        client.call(message(), 200)
        self.assertIn("hint: calls wait for credits; raise `credits`", run(STAT, client.pid))
        self.assertNotIn("hint", run(STAT, "-i", 0.01, "-c", 1, client.pid))
        self.assertEqual(causes(read(server.pid)), [])
        server.tell("hold")
        client.begin(message(), 10)
        server.tell("await", 3)
        self.assertRegex(run(STAT, server.pid), r"hint: 127.0.0.1:\d+ is using all its credits")

    def test_calls_wait_for_memory_and_data_is_copied(self):
        server, client = self.pair(client="bounce=on,connection_memory=64K")
        server.tell("hold")
        client.begin(message(bytes(40_000)), 100)
        server.tell("await", 1)
        self.assertEqual(causes(read_until(client.pid, causes)), ["memory"])
        server.tell("answer")
        client.tell("finish")
        read_until(client.pid, lambda process: causes(process) == ["copies"])
        self.assertIn("hint: data is being copied, because bounce=on is set; remove", run(STAT, client.pid))

    def test_a_gateway_is_not_told_to_announce_its_buffers(self):
        front = self.front(self.subject().listen().address.rpartition(":")[2])
        self.connect(front.port).results_of(message(bytes(2 << 20)))
        process = read(front.process.pid)
        self.assertEqual((process["counters"]["bounced_unannounced_bytes"] > 2 << 20, causes(process)), (True, []))

    def test_the_built_in_fabric_on_a_host_with_a_device(self):
        def causes_with(devices, subject):
            script = f'mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/{devices} && exec "$@"'
            output = run("unshare", "--mount", "sh", "-c", script, "-", STAT, "--json", subject.pid)
            return causes(json.loads(output)["processes"][0])

        everywhere, on_loopback = self.subject().listen(host="0.0.0.0"), self.subject().listen()
        self.assertEqual(causes_with("mlx5_0", everywhere), ["fabric"])
        self.assertEqual(causes_with("", everywhere), [])
        self.assertEqual(causes_with("mlx5_0", on_loopback), [])


class Output(WithSubjects):
    def test_prometheus(self):
        server, client = self.pair()
        client.call(message(opaque(b"handle"), program=NFS, version=3), 4)
        few = self.metrics()
        own = f'pid="{server.pid}",command="stat-subject"'
        self.assertEqual(few[f"rpcrdma_calls_received_total{{{own}}}"], 5)
        row = 'side="served",program="nfs",version="3",procedure="GETATTR"'
        self.assertEqual(few[f"rpcrdma_procedure_calls_total{{{own},{row}}}"], 4)
        client.connect(server, count=20)
        many = self.metrics()
        self.assertEqual(set(many), set(few))
        self.assertEqual(many[f'rpcrdma_connections{{{own},fabric="iwarp",state="established",role="server"}}'], 21)

    def test_a_name_stays_text(self):
        server = self.subject().listen()
        server.tell("name", b'a"\\\n\x1b[2J\xff\xc2\x9b}'.hex())
        escaped = r'a"\x5c\x0a\x1b[2J\xff\xc2\x9b}'
        self.assertEqual(run(STAT, server.pid).splitlines()[0], f"{escaped}, process {server.pid}")
        self.assertEqual(read(server.pid)["command"], 'a"\\\n\x1b[2J\ufffd\x9b}')
        self.assertRegex(run(STAT, "--json", server.pid), r"\A[ -~]+\n\Z")
        self.assertIn(f'rpcrdma_process_stopped{{pid="{server.pid}",command={json.dumps(escaped)}}}', self.metrics())

    def test_no_process(self):
        self.assertEqual(run(STAT), "No process uses rpcrdma.\n")
        self.assertEqual(json.loads(run(STAT, "--json")), {"processes": []})
        self.assertEqual(self.metrics(), {})

    def test_pids_as_pidof_and_pgrep_give_them(self):
        pids = [subject.pid for subject in self.pair()]
        for separator in " ", ",", "\n":
            found = json.loads(run(STAT, "--json", separator.join(map(str, pids * 2))))["processes"]
            self.assertEqual([each["pid"] for each in found], pids)

    def test_wrong_usage(self):
        for *arguments, text in (("ganesha", "a PID is the number of a process, not 'ganesha'"), ("0", "not '0'"),
                                 ("", "not ''"), ("-i", "0", "-i takes seconds"), ("-c", "1", "requires"),
                                 ("-i", "1", "-c", "0", "-c takes"), ("--json", "--prometheus", "excludes"),
                                 ("-i", "1", "--prometheus", "excludes"), ("--jsn", "--jsn")):
            self.assertEqual(self.assert_fails(arguments, text, status=2), "")
        self.assert_fails(["--json"], "cannot write: No space left", under=["sh", "-c", '"$@" >/dev/full', "-"])

    def test_the_manual_and_the_completion_have_every_flag(self):
        server = self.subject().listen()
        flags = set(re.findall(r"(?<![\w-])--?[a-z]+", run(STAT, "--help")))

        def completed(word):
            script = '. ../../tools/stat/completion.bash; _rpcrdma_stat "$1" "$2" "$1"; echo "${COMPREPLY[@]}"'
            return set(run("bash", "-c", script, "-", STAT, word).split())

        self.assertEqual(completed("-"), flags)
        self.assertEqual(completed(""), {str(server.pid)})
        page = pathlib.Path("../../docs/man/rpcrdma-stat.1.scd").read_text()
        self.assertEqual({flag for flag in flags if f"*{flag}*" not in page}, set())
