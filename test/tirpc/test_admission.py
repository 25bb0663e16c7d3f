"""Under rpcrdma-run, RDMA admits the peers that the program's TCP sockets admit, and no others."""

import socket

from programs import attempt
from stage import eventually, listening, prepare
from stock_programs import LIFETIME, OUTSIDE, RUN, TOOL, StockCase, add_outside_host


def setUpModule():
    prepare().close()
    add_outside_host()


def is_served(host, port, *launcher):
    return attempt(*launcher, TOOL, "call", "clnttcp_create", host, port, "who").returncode == 0


def on_rdma(host, where=()):
    return is_served(host, 9, *where, RUN, "-o", "reconnect_timeout=0")


class Admission(StockCase):
    def expect(self, admitted, host, port=3000, where=()):
        self.assertEqual((is_served(host, port, *where), on_rdma(host, where)), (admitted, admitted))

    def test_a_socket_that_is_bound_to_an_interface(self):
        for address, interface, host, admitted in (
            ("10.9.2.1", "private", "10.9.2.1", False),
            ("10.9.2.1", "public", "10.9.2.1", True),
            ("0.0.0.0", "private", "10.9.1.1", False),
            ("0.0.0.0", "public", "10.9.1.1", True),
            ("::", "private", "10.9.1.1", False),
        ):
            commands = f"open 3000 {address}", f"device 3000 {interface}", "serve 3000"
            with self.subTest(commands), self.listeners(*commands):
                self.expect(admitted, host, where=OUTSIDE)

    def test_a_socket_that_is_bound_to_an_interface_later(self):
        server = self.listeners("open 3000 0.0.0.0", "serve 3000")
        self.expect(True, "10.9.1.1", where=OUTSIDE)
        self.tell(server, "device 3000 private")
        self.expect(False, "10.9.1.1", where=OUTSIDE)

    def test_a_listener_that_has_ended(self):
        for ending in "destroy", "close", "replace", "shutdown":
            with self.subTest(ending), self.listeners("open 3000 127.0.0.1", "serve 3000") as server:
                self.expect(True, "127.0.0.1")
                self.tell(server, f"{ending} 3000")
                self.expect(False, "127.0.0.1")
                eventually(lambda: not listening(20049))

    def test_connections_outlast_their_listener(self):
        server = self.listeners("open 3000 127.0.0.1", "serve 3000")
        clients = [self.converse(*launcher, LIFETIME, "call_when_told", "127.0.0.1", 3000) for launcher in ([], [RUN])]
        self.assertEqual([client.hear() for client in clients], ["connected"] * 2)
        self.tell(server, "destroy 3000")
        self.expect(False, "127.0.0.1")
        self.assertEqual([client.finish() for client in clients], [(0, "")] * 2)
        eventually(lambda: not listening(20049))
        self.tell(server, "open 3000 127.0.0.1", "serve 3000")
        self.expect(True, "127.0.0.1")
        self.assertEqual(server.finish()[0], 0)

    def test_a_listener_that_is_unregistered_and_registered_again(self):
        server = self.listeners("open 3000 127.0.0.1", "serve 3000", "unregister 3000")
        self.assertFalse(on_rdma("127.0.0.1"))
        self.tell(server, "register 3000")
        self.expect(True, "127.0.0.1")

    def test_a_wildcard_that_ends_beside_a_narrower_socket(self):
        wide, narrow = ["open 3001 0.0.0.0", "serve 3001"], ["open 3000 127.0.0.2", "serve 3000"]
        for commands in wide + narrow, narrow + wide:
            with self.subTest(commands), self.listeners(*commands, "destroy 3001") as server:
                self.expect(False, "127.0.0.3")
                self.expect(True, "127.0.0.2")
                self.tell(server, "open 3002 127.0.0.4", "serve 3002")
                self.assertEqual(listening(20049), ["127.0.0.2", "127.0.0.4"])

    def test_a_restriction_that_rdma_cannot_apply(self):
        for commands, words in (
            (["open 3000 0.0.0.0", "filter 3000"], "a packet filter"),
            (["open 3000 0.0.0.0", "minimum_ttl 3000"], "a minimum TTL"),
            (["open_in 3000 outside"], "another network namespace"),
        ):
            with self.subTest(words), self.listeners(*commands, "serve 3000", options="fallback") as server:
                self.assertRaises(OSError, socket.create_connection, ("127.0.0.1", 3000), 0.1)
                self.assertFalse(on_rdma("127.0.0.1"))
                self.assertIn(words, server.finish()[1])

    def test_a_filter_that_is_attached_later(self):
        self.listeners("open 3000 127.0.0.1", "serve 3000", "filter 3000")
        self.assertFalse(on_rdma("127.0.0.1"))
