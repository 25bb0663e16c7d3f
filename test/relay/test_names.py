"""The gateway, when addresses change or stay silent, and when the name server does."""

import pathlib
import re
import select
import socket

from programs import run
from records import PATIENCE, call
from servers import Chain, wait_for

HOSTS = pathlib.Path("/etc/hosts")


class Names(Chain):
    def setUp(self):
        self.name_server = self.enterContext(socket.socket(type=socket.SOCK_DGRAM))
        self.name_server.bind(("127.0.0.1", 53))
        self.name_server.settimeout(PATIENCE)
        resolver = pathlib.Path("/etc/resolv.conf")
        for path in HOSTS, resolver:
            self.addCleanup(path.write_text, path.read_text())
        resolver.write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
        self.back_only("bind=127.0.0.1")
        self.tcp_port = self.listener.getsockname()[1]

    def passes(self, client, server=None):
        """A call by another path, or of a new client, comes on a new stream."""
        client.send(message := call())
        if not server or server.socket not in select.select([server.socket, self.listener], [], [], PATIENCE)[0]:
            server = self.accept()
        self.assertEqual(server.receive(), message)

    def silent_address(self):
        """Returns a listener on 127.0.0.2 whose backlog is full."""
        silent = self.enterContext(socket.create_server(("127.0.0.2", self.tcp_port), backlog=0))
        self.connect(self.tcp_port, "127.0.0.2")
        return silent

    def back_to(self, host, options=""):
        return self.gateway("rdma://:0", f"tcp://{host}:{self.tcp_port}", f"threads=1,drain_timeout=0,{options}")

    def test_a_silent_name_server_holds_up_no_client_on_tcp(self):
        for host, options in ("name.test", ""), ("127.0.0.1", "addresses=name.test"), ("127.0.0.1", "bind=name.test"):
            with self.subTest(host=host, options=options):
                HOSTS.write_text("192.0.2.99 name.test\n")
                front = self.front(self.back.port, options, host)
                HOSTS.write_text("127.0.0.1 name.test\n")
                client, server = self.pair(call(), front)
                HOSTS.write_text("")
                late = self.connect(front.port)
                self.name_server.recv(1)
                self.passes(client, server)
                self.passes(late)
                front.stop()

    def test_each_name_in_the_options_keeps_its_alternatives(self):
        HOSTS.write_text("127.0.0.3 further.test\n127.0.0.1 further.test\n::1 local.test\n127.0.0.5 local.test\n")
        front = self.front(self.back.port, "addresses=further.test,bind=127.0.0.4+local.test")
        self.connect(front.port)
        wait_for(lambda: self.back.totals()["connections"] == 2, "both paths")
        sockets = run("ss", "-Htn", "state", "established", f"dport = {self.back.port}")
        self.assertEqual(sorted(re.findall(r"([\d.]+):\d+ +127.0.0.1:", sockets)), ["127.0.0.4", "127.0.0.5"])

    def test_a_tcp_server_is_looked_up_again_when_its_addresses_fail(self):
        self.silent_address()
        for old, why in ("127.0.0.3", "refused"), ("127.0.0.2", "`connect_timeout`"):
            with self.subTest(why):
                HOSTS.write_text(f"{old} name.test\n")
                back = self.back_to("name.test", "connect_timeout=500ms")
                HOSTS.write_text("127.0.0.1 name.test\n")
                (client := self.connect((front := self.front(back.port)).port)).send(call())
                self.assertTrue(client.ends())
                back.logged(f"{old}.*{why}")
                self.pair(call(), front)

    def test_that_lookup_holds_up_no_client_on_rdma(self):
        HOSTS.write_text("127.0.0.1 name.test\n")
        front = self.front(self.back_to("name.test").port)
        client, server = self.pair(call(), front)
        HOSTS.write_text("")
        self.listener.close()
        self.connect(front.port).send(call())
        self.name_server.recv(1)
        client.send(message := call())
        self.assertEqual(server.receive(), message)

    def test_a_silent_address_leaves_time_for_the_next_which_then_comes_first(self):
        silent = self.silent_address()
        front = self.front(self.back_to("127.0.0.2+127.0.0.1", "connect_timeout=2").port)
        self.pair(call(), front)
        silent.accept()[0].close()
        self.pair(call(), front)
