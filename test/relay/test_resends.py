"""Calls that come again on another connection, and what becomes of a connection's calls when it ends."""

import select
import socket
import time

from rdma_client import HAS_RUN, NO_REPLY, OPTIONS
from records import LAST, NFS, SYSTEM_ERR, XIDS, auth_sys, call, nfs3, opaque, record, reply, under_gss, words
from servers import Chain, add_addresses, wait_for

OTHER_HOST = "127.0.0.2"
GETATTR, WRITE, REMOVE, RMDIR = 1, 7, 12, 13
NAME = opaque(b"directory") + opaque(b"name")


def setUpModule():
    add_addresses(OTHER_HOST)


def getattr3():
    return nfs3(GETATTR, opaque(b"file"))


def write3(data, xid=None):
    return nfs3(WRITE, opaque(b"file") + words(0, 0, len(data), 2) + opaque(data), xid)


class Resending(Chain):
    """Successive connections get different threads of the gateway."""

    def start(self, options=""):
        self.back_only(f"{OPTIONS},{options}")

    def join(self, first=None, source=None, identity=None):
        """A client and its server, after one exchange."""
        client = self.connect_rdma(self.back.port, source, identity)
        client.send(first := first or getattr3())
        server = self.accept()
        self.complete(client, server, first)
        return client, server

    def complete(self, client, server, message, results=b""):
        self.assertEqual(server.receive(), message)
        server.send(reply(message, results))
        self.assertEqual(client.receive(), reply(message, results))

    def assert_runs(self, client, server, message, results=b""):
        client.send(message)
        self.complete(client, server, message, results)

    def assert_server_has_nothing_new(self, client, server):
        self.assert_runs(client, server, getattr3())

    def leave(self, client):
        before = self.back.totals()["connections"]
        client.reset()
        wait_for(lambda: self.back.totals()["connections"] < before, "the connection to go")


class SourcePorts(Resending):
    def visit(self):
        client, server = self.join()
        port = server.socket.getpeername()[1]
        client.reset()
        self.assertTrue(server.ends())
        server.socket.close()
        return port

    def test_a_connection_gets_the_port_that_has_been_unused_longest(self):
        self.start("resvport,threads=1")
        ports = [self.visit() for _ in range(359 + 5)]
        self.assertCountEqual(ports[:359], range(665, 1024))
        self.assertEqual(ports[359:], ports[:5])

    def test_the_first_port_is_random(self):
        ports = set()
        for _ in range(4):
            self.start()
            ports.add(self.visit())
        self.assertGreater(len(ports), 1)

    def test_a_port_that_another_program_has_taken_is_passed_over(self):
        self.start("resvport")
        taken = 665 + (self.visit() + 1 - 665) % 359
        with socket.create_server(("", taken)):
            self.assertNotEqual(self.visit(), taken)


class Waiting(Resending):
    def test_a_resent_write_waits_for_its_original_and_then_runs_again(self):
        self.start()
        for is_noticed in True, False:
            with self.subTest(is_noticed=is_noticed):
                old, old_server = self.join()
                old.send(write := write3(b"data"))
                self.assertEqual(old_server.receive(), write)
                if is_noticed:
                    self.leave(old)
                new, new_server = self.join()
                new.send(write)
                self.assert_server_has_nothing_new(new, new_server)
                self.assert_runs(*self.join(source=OTHER_HOST), write)
                old_server.send(reply(write, b"old "))
                self.complete(new, new_server, write, b"new ")
                self.assertTrue(old_server.ends() if is_noticed else old.receive() == reply(write, b"old "))

    def test_the_calls_of_another_program_stay_in_order_behind_one_that_waits(self):
        self.start()
        (one, its_server), (other, server) = self.join(), self.join()
        one.send(held := call(b"one ", xid=7))
        its_server.receive()
        other.send(first := call(b"1st ", xid=7), second := call(b"2nd "))
        wait_for(lambda: self.back.counters()["calls_received"] == 5, "the calls to arrive")
        its_server.send(reply(held))
        self.assertEqual([server.receive(), server.receive()], [first, second])

    def test_a_waiting_call_never_starts_once_its_connection_has_ended(self):
        self.start()
        (old, old_server), (gone, its_server), (new, new_server) = self.join(), self.join(), self.join()
        old.send(write := write3(b"data"))
        old_server.receive()
        for client, server in (gone, its_server), (new, new_server):
            client.send(write)
            self.assert_server_has_nothing_new(client, server)
        self.leave(gone)
        old_server.send(reply(write))
        self.complete(new, new_server, write)
        self.assertTrue(its_server.ends())

    def test_an_original_that_gets_no_reply_is_waited_for_until_reply_timeout(self):
        self.start("reply_timeout=1")
        old, old_server = self.join()
        began = time.monotonic()
        old.send(write := write3(b"data"))
        old_server.receive()
        old.reset()
        self.connect_rdma(self.back.port).send(write)
        self.assertEqual(self.accept().receive(), write)
        self.assertGreater(time.monotonic() - began, 0.9)
        self.assertTrue(old_server.ends())

    def test_a_bad_record_from_the_server_does_not_let_a_resend_pass_its_original(self):
        self.start("max_message=64K")
        for name, bad, is_readable in ("too long", words(LAST | 65540), False), ("short", record(words(1, 0, 2)), True):
            with self.subTest(name):
                (old, old_server), (new, new_server) = self.join(), self.join()
                old.send(write := write3(b"data"))
                old_server.receive()
                old_server.socket.sendall(bad)
                self.assertTrue(old.ends())
                new.send(write)
                self.assert_server_has_nothing_new(new, new_server)
                if is_readable:
                    old_server.send(reply(write))
                else:
                    old_server.reset()
                self.complete(new, new_server, write)

    def test_an_original_whose_reply_cannot_be_read_is_waited_for_until_reply_timeout(self):
        self.start("reply_timeout=500ms")
        old, old_server = self.join()
        began = time.monotonic()
        old.send(write3(b"data"))
        old_server.receive()
        old_server.send(words(1))
        self.assertTrue(old_server.ends())
        self.assertGreater(time.monotonic() - began, 0.4)

    def test_a_callback_for_a_client_that_has_left_gets_system_err(self):
        self.start()
        client, server = self.join()
        client.send(message := call())
        server.receive()
        server.send(before := call())
        self.assertEqual(client.receive(), before)
        self.leave(client)
        server.send(after := call())
        self.assertCountEqual([server.receive(), server.receive()],
                              [reply(each, status=SYSTEM_ERR) for each in (before, after)])
        server.send(reply(message))
        self.assertTrue(server.ends())


class KeptReplies(Resending):
    def assert_answered_by_the_gateway(self, message, results):
        client, server = self.join()
        self.assertEqual(client.results_of(message), results)
        self.assert_server_has_nothing_new(client, server)

    def test_a_reply_that_comes_after_its_connection_has_ended(self):
        self.start()
        old, server = self.join()
        old.send(remove := nfs3(REMOVE, NAME))
        server.receive()
        self.leave(old)
        new, new_server = self.join()
        new.send(remove)
        self.assert_server_has_nothing_new(new, new_server)
        server.send(reply(remove, b"once"))
        self.assertEqual(new.receive(), reply(remove, b"once"))
        self.assert_server_has_nothing_new(new, new_server)

    def test_what_counts_as_a_resend(self):
        self.start()

        def remove(xid, arguments=NAME, procedure=REMOVE, version=3, **user):
            return call(arguments, procedure, NFS, version, xid, auth_sys(**user))

        old, server = self.join()
        for name, source, change in [
            ("address", OTHER_HOST, {}),
            ("procedure", None, {"procedure": RMDIR}),
            ("uid", None, {"uid": 1}),
            ("gid", None, {"gid": 1}),
            ("arguments", None, {"arguments": NAME + words(0)}),
        ]:
            with self.subTest(name):
                self.assert_runs(old, server, remove(xid := next(XIDS)), b"kept")
                self.assert_answered_by_the_gateway(remove(xid, stamp=99), b"kept")
                self.assert_runs(*self.join(source=source), remove(xid, **change))
        self.assert_runs(old, server, message := nfs3(REMOVE, NAME))
        self.assert_runs(old, server, message)

    def test_calls_that_differ_only_in_their_last_byte(self):
        self.start()
        for last in b"1", b"2":
            self.assert_runs(*self.join(), call(bytes(19_999) + last, xid=7))

    def test_a_session_answers_its_own_resends(self):
        self.start()
        sequence, remove = 53, 28
        compound = words(0, 1, 2, sequence) + bytes(32) + words(remove) + opaque(b"name")
        for _ in range(2):
            self.assert_runs(*self.join(), call(compound, 1, NFS, 4, xid=7))

    def test_a_new_run_of_a_program_is_no_resend(self):
        self.start()
        for _ in range(3):
            client, server = self.join(nfs3(REMOVE, NAME, xid=1))
            self.assert_runs(client, server, nfs3(REMOVE, NAME, xid=2))
            client.reset()

    def test_a_new_run_ignores_all_connections_of_the_run_before(self):
        self.start()
        for run in b"1st ", b"2nd ", b"3rd ":
            one = self.join(nfs3(GETATTR, NAME, xid=1))
            self.assert_runs(*one, nfs3(GETATTR, NAME, xid=2))
            if run == b"2nd ":
                self.assert_runs(*one, nfs3(REMOVE, NAME, xid=4), run)
                self.assertEqual(self.join(nfs3(GETATTR, NAME, xid=3))[0].results_of(nfs3(REMOVE, NAME, xid=4)), run)
            else:
                self.assert_runs(*self.join(nfs3(GETATTR, NAME, xid=3)), nfs3(REMOVE, NAME, xid=4), run)

    def test_a_new_run_can_resend_its_first_call(self):
        self.start()
        self.assert_server_has_nothing_new(*self.join(remove := nfs3(REMOVE, NAME)))
        self.connect_rdma(self.back.port).send(remove)
        (server := self.accept()).send(reply(server.receive(), b"2nd "))
        self.assertEqual(self.connect_rdma(self.back.port).results_of(remove), b"2nd ")

    def test_an_identity_takes_the_place_of_the_address(self):
        self.start()
        own, another = b"1" * 16, b"2" * 16
        like_the_address = socket.inet_pton(socket.AF_INET6, "::ffff:127.0.0.1")
        remove = nfs3(REMOVE, NAME)
        for identity in own, another, None, like_the_address:
            self.assert_runs(*self.join(identity=identity), remove, identity or b"")
        self.assertEqual(self.join(source=OTHER_HOST, identity=own)[0].results_of(remove), own)

    def test_a_gateway_in_front_of_clients_sends_no_identity(self):
        self.chain(front="extensions=on")
        self.pair(remove := nfs3(REMOVE, NAME))
        self.listener.close()
        self.assertEqual(self.connect(self.near.port).results_of(remove), b"")

    def test_the_first_call_of_a_connection_can_be_resent(self):
        self.start()
        self.join(remove := nfs3(REMOVE, NAME))
        for _ in range(2):
            self.assertEqual(self.connect_rdma(self.back.port).results_of(remove), b"")

    def test_each_connection_keeps_twice_its_credits_whatever_others_do(self):
        self.start("credits=4,process_memory=1M")
        client, server = self.join()
        removes = [nfs3(REMOVE, NAME) for _ in range(9)]
        for remove in removes:
            self.assert_runs(client, server, remove, b"kept")
        self.leave(client)
        for _ in range(12):  # more than there is room for
            client, server = self.join()
            for _ in range(8):
                self.assert_runs(client, server, call(), bytes(30_000))
        self.back.logged("kept replies fill their share of `process_memory`")
        self.assert_runs(client, server, late := nfs3(REMOVE, NAME), b"kept")
        for remove in removes[1], removes[8], late:
            self.assert_answered_by_the_gateway(remove, b"kept")
        self.assert_runs(*self.join(), removes[0])


class Gss(Resending):
    def test_a_resend_goes_down_the_stream_of_its_original(self):
        self.start()
        for is_noticed, is_answered in (True, True), (True, False), (False, True), (False, False):
            with self.subTest(is_noticed=is_noticed, is_answered=is_answered):
                old, old_server = self.join()
                old.send(original := under_gss(xid := next(XIDS), 1))
                old_server.receive()
                if is_answered:
                    old_server.send(reply(original))
                    old.receive()
                if is_noticed:
                    self.leave(old)
                new, new_server = self.join()
                new.send(resend := under_gss(xid, 2))
                self.assert_server_has_nothing_new(new, new_server)
                if not is_answered:
                    old_server.send(reply(original))
                self.complete(new, old_server, resend, b"2nd ")
                self.assert_runs(new, new_server, under_gss(xid, 3, RMDIR))

    def test_a_connection_that_ends_amid_a_call_keeps_its_stream(self):
        self.chain()
        old, old_server = self.pair(call())
        self.assert_runs(old, old_server, under_gss(7, 1))
        old.send(long := call(bytes(1 << 20)))
        old_server.socket.recv(1, socket.MSG_PEEK)
        self.leave(old)
        self.assertTrue(old_server.receive() == long)
        (new := self.connect(self.near.port)).send(resend := under_gss(7, 2))
        self.complete(new, old_server, resend)

    def test_a_callback_ends_a_stream_that_is_kept_for_resends(self):
        self.start()
        old, old_server = self.join(under_gss(7, 1))
        self.leave(old)
        self.assertFalse(select.select([old_server.socket], [], [], 0)[0])
        old_server.send(call())
        self.assertTrue(old_server.ends())
        self.join(under_gss(7, 2))

    def test_a_stream_that_ends_under_a_resend_ends_its_connection(self):
        self.start()
        _, old_server = self.join(under_gss(7, 1))
        new = self.connect_rdma(self.back.port)
        new.send(under_gss(7, 2))
        old_server.receive()
        old_server.reset()
        self.assertTrue(new.ends())
        self.join(under_gss(7, 3))


class Batching(Resending):
    def batch(self, options=""):
        self.start(options)
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)  # so they wait in the gateway's socket
        client, server = self.join()
        messages = [call(words(i) * 4) for i in range(150)]
        for message in messages:
            client.send(message, flags=NO_REPLY)
            self.assertEqual(client.receive(), HAS_RUN)
        return client, server, messages

    def test_batched_calls_arrive_in_order_even_if_their_client_leaves_first(self):
        client, server, messages = self.batch()
        self.leave(client)
        self.assertEqual([server.receive() for _ in messages], messages)
        self.assertTrue(server.ends())

    def test_batched_calls_arrive_even_if_the_gateway_has_exited(self):
        _, server, messages = self.batch()
        self.back.stop()
        self.assertEqual([server.receive() for _ in messages], messages)
        self.assertNotIn("may be lost", self.back.log.read_text())

    def test_the_log_says_when_batched_calls_may_be_lost(self):
        _, server, _ = self.batch()
        server.send(words(1))
        wait_for(lambda: self.back.totals()["connections"] == 0, "the connection to go")
        self.assertIn("batched calls may be lost", self.back.log.read_text())
