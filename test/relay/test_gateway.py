"""Whom the gateway admits, what its server sees, and how it is run."""

import json
import os
import socket
import struct
import subprocess

from programs import BUILD, RPCPING, attempt, run
from records import call, opaque, record, reply, words
from servers import GATEWAY, Case, Chain, add_addresses, wait_for

ONE, OTHER, SIX = "192.0.2.1", "192.0.2.2", "2001:db8::1"


def setUpModule():
    add_addresses(ONE, OTHER, SIX)


def port_of(server):
    return server.socket.getpeername()[1]


class Access(Chain):
    def assert_turned_away(self, client, by, why):
        self.assertTrue(client.ends())
        by.logged(f"turned away {why}")

    def test_only_loopback_until_allow_says_otherwise(self):
        self.chain(host=ONE)
        self.assert_turned_away(self.connect(self.near.port), self.back, f"{ONE}.*outside `allow`")
        self.assert_turned_away(self.connect(self.near.port, source=(ONE, 0)), self.near, f"{ONE}.*outside `allow`")

        self.chain(back=f"allow={ONE}/32", host=ONE)
        self.pair(call())
        self.assert_turned_away(self.connect(self.front(self.back.port, host=OTHER).port), self.back, OTHER)

    def test_the_environment_comes_between_the_defaults_and_the_flags(self):
        self.chain()
        wide = self.gateway("rdma://:0", self.to, RPCRDMA_OPTIONS="allow=any")
        self.pair(call(), self.front(wide.port, host=ONE))
        narrow = self.gateway("rdma://:0", self.to, f"allow={OTHER}", RPCRDMA_OPTIONS="allow=any")
        self.assert_turned_away(self.connect(self.front(narrow.port, host=ONE).port), narrow, ONE)

    def test_a_tcp_front_wants_a_privileged_port(self):
        self.chain()
        strict = self.gateway("tcp://:0", f"rdma://127.0.0.1:{self.back.port}", "drain_timeout=0")
        self.assert_turned_away(self.connect(strict.port, source=("127.0.0.1", 1024)), strict, ".*`insecure`")
        self.connect(strict.port, source=("127.0.0.1", 1023)).send(message := call())
        self.assertEqual(self.accept().receive(), message)

    def test_a_tcp_front_holds_max_connections(self):
        self.chain(front="max_connections=1")
        client, _ = self.pair(call())
        self.assert_turned_away(self.connect(self.near.port), self.near, ".*`max_connections`")
        client.reset()
        wait_for(lambda: self.near.totals()["connections"] == 0, "room")
        self.pair(call())

    def test_the_source_port_is_privileged_only_when_told(self):
        for options in "", "resvport":
            self.chain(back=options)
            self.assertEqual(port_of(self.pair(call())[1]) < 1024, bool(options))

    def test_proxy_protocol(self):
        for host, source, family, code in (OTHER, ONE, socket.AF_INET, 0x11), ("[::1]", SIX, socket.AF_INET6, 0x21):
            self.chain(front=f"bind={source}", back="proxy,allow=any", host=host)
            self.connect(self.near.port).send(message := call())
            server = self.accept()
            body = socket.inet_pton(family, source) + socket.inet_pton(family, host.strip("[]"))
            body += struct.pack(">HH", port_of(server), self.back.port)
            header = b"\r\n\r\n\0\r\nQUIT\n" + struct.pack(">BBH", 0x21, code, len(body)) + body
            self.assertEqual(server.read(len(header)), header)
            self.assertEqual(server.receive(), message)


class Running(Chain):
    def test_connections_are_spread_over_threads_and_counted(self):
        self.chain(front="threads=3", back="threads=3")
        for _ in range(6):
            self.pair(call())
        for gateway, name in (self.near, "calls_sent"), (self.back, "calls_received"):
            totals = gateway.totals()
            self.assertEqual((totals["connections"], totals["counters"][name]), (6, 6))
            # Each thread has an epoll set, and so has its RDMA loop. Each of those holds two connections.
            process = f"/proc/{gateway.process.pid}"
            table = run("cat", f"{process}/net/tcp", f"{process}/net/tcp6")
            connected = {f"socket:[{row[9]}]" for row in map(str.split, table.splitlines()) if row[3] == "01"}
            sockets = {fd for fd in os.listdir(f"{process}/fd") if os.readlink(f"{process}/fd/{fd}") in connected}
            held = []
            for fd in os.listdir(f"{process}/fd"):
                with open(f"{process}/fdinfo/{fd}") as info:
                    held.append(sum(line.split()[1] in sockets for line in info if line.startswith("tfd:")))
            self.assertEqual(sum(count >= 2 for count in held), 6)

    def test_sigterm_lets_the_calls_in_progress_finish(self):
        for name in "near", "back":
            with self.subTest(name):
                self.chain(front="drain_timeout=600", back="drain_timeout=600")
                gateway = getattr(self, name)
                client, server = self.pair(call())
                client.send(message := call())
                server.receive()
                gateway.process.terminate()
                wait_for(lambda: not run("ss", "-Hltn", f"sport = {gateway.port}"), "it to stop listening")
                server.send(answer := reply(message, os.urandom(1 << 20)))
                self.assertTrue(client.receive() == answer)
                self.assertTrue(client.ends())
                client.socket.close()
                self.assertEqual(gateway.process.wait(60), 0)

    def test_draining_has_a_limit(self):
        for name in "near", "back":
            self.chain(front="drain_timeout=100ms", back="drain_timeout=100ms")
            client, server = self.pair(call())
            client.send(call())
            server.receive()
            getattr(self, name).stop()
            self.assertTrue(client.ends())

    def test_a_server_with_several_addresses(self):
        with open("/etc/hosts", "a") as hosts:
            hosts.write("\n::1 both\n127.0.0.1 both\n")
        self.chain()
        self.assertEqual(socket.getaddrinfo("both", 1)[0][0], socket.AF_INET6)
        back = self.gateway("rdma://:0", self.to.replace("127.0.0.1", "both"))
        front = self.front(back.port)
        self.pair(call(), front)
        run("ip", "address", "delete", "::1", "dev", "lo")
        self.addCleanup(add_addresses, "::1")
        self.pair(call(), front)


class OnSeveralAddresses(Case):
    """The gateway's TCP side, the library and `rdma_rpcping --tcp` listen in the same way."""

    def rpcping(self, host):
        command = [RPCPING, "--listen", f"[{host}]:0", "--tcp", "0", "--json", "--duration", "300", "-o", "log=off"]
        process = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.addCleanup(process.kill)
        return json.loads(process.stdout.readline())

    def test_addresses_that_are_repeated_or_absent_are_left_out(self):
        for hosts in f"{ONE}+198.51.100.1+{SIX}+{ONE}", f"{ONE}+::+0.0.0.0":
            with self.subTest(hosts):
                ports = self.rpcping(hosts)
                gateway = self.gateway(f"tcp://[{hosts}]:0", f"rdma://{ONE}:{ports['port']}", "drain_timeout=0")
                for port in ports["port"], ports["tcp_port"], gateway.port:
                    for host in ONE, SIX:
                        self.connect(port, host).reset()

    def test_rpcping_answers_pipelined_calls_and_fragments(self):
        own_program, echo, size = 0x2004_9001, 3, 2048
        port = self.rpcping("127.0.0.1")["tcp_port"]
        payloads = [opaque(os.urandom(size)) for _ in range(32)]
        calls = [call(words(size, 0, 0) + each, echo, own_program, credential=words(0, 0)) for each in payloads]
        back = self.gateway("rdma://127.0.0.1:0", f"tcp://127.0.0.1:{port}", "drain_timeout=0")
        for port, fragment in (self.front(back.port).port, None), (port, 500):
            client = self.connect(port)
            client.socket.sendall(b"".join(record(each, fragment) for each in calls))
            self.assertEqual([client.receive() for _ in calls], list(map(reply, calls, payloads)))
            client.reset()


class CommandLine(Case):
    def test_mistakes(self):
        listen, to = ["--listen", "rdma://127.0.0.1:0"], ["--to", "tcp://127.0.0.1"]
        taken = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        cases = [
            (to, 2, "--listen is needed"),
            ([*listen, "--to", "127.0.0.1:2049"], 2, "--to takes rdma://ADDRESS or tcp://ADDRESS"),
            ([*listen, "--to", "rdma://127.0.0.1"], 2, "and the other tcp://"),
            ([*listen, "--to", "tcp://:2049"], 2, "needs a host"),
            ([*listen, "--to", "tcp://127.0.0.1:65536"], 2, "up to 65535"),
            ([*listen, *to, "-o", "alow=any"], 2, "did you mean 'allow'"),
            (["--listen", f"rdma://127.0.0.1:{taken}", *to], 1, f"127.0.0.1:{taken}"),
            (["--listen", f"tcp://127.0.0.1:{taken}", "--to", "rdma://127.0.0.1"], 1, f"127.0.0.1:{taken}"),
        ]
        for flags, status, text in cases:
            with self.subTest(flags):
                done = attempt(GATEWAY, *flags, timeout=60)
                self.assertEqual((done.returncode, done.stdout, done.stderr.count("\n")), (status, "", 1))
                self.assertIn(text, done.stderr)

    def test_resvport_without_the_right_to_it(self):
        flags = "--listen rdma://127.0.0.1:0 --to tcp://127.0.0.1 -o resvport".split()
        done = attempt("setpriv", "--bounding-set=-net_bind_service", GATEWAY, *flags, timeout=60)
        self.assertEqual(done.returncode, 1)
        self.assertIn("CAP_NET_BIND_SERVICE", done.stderr)

    def test_the_units_command_line_starts_it(self):
        lines = (BUILD / "tools/gateway/rpcrdma-gateway.service").read_text().splitlines()
        unit = dict(line.split("=", 1) for line in lines if "=" in line)
        command = unit["ExecStart"]
        for name, value in (each.split("=") for each in unit["Environment"].split()):
            command = command.replace(f"${{{name}}}", value).replace(f"${name}", value)
        _, listen_flag, listen, to_flag, to = command.split()
        self.assertEqual((listen_flag, to_flag), ("--listen", "--to"))
        self.assertEqual(self.gateway(listen, to).greeting, "listening on rdma://[::]:20049 (iwarp)\n")
