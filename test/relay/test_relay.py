"""What the relay does with calls, records and failures. Each test has one in either role."""

import concurrent.futures
import os
import signal
import socket
import time

from records import LAST, PATIENCE, SYSTEM_ERR, call, nfs3, opaque, record, reply, word, words
from servers import Chain, wait_for


class Messages(Chain):
    def test_any_size_in_any_fragments(self):
        self.chain()
        client, server = self.pair(call())
        cases = [(0, 1), (40, 3), (5000, None), (5124, 7), (32_768, 32_767), (1 << 20, None), (1 << 20, 1000)]
        for size, fragment in cases:
            with self.subTest(size=size, fragment=fragment):
                message = call(os.urandom(size))
                client.socket.sendall(record(message, fragment))
                self.assertTrue(server.receive() == message)
                answer = reply(message, os.urandom(size))
                server.socket.sendall(record(answer, fragment))
                self.assertTrue(client.receive() == answer)

    def test_empty_fragments_and_split_marks(self):
        self.chain()
        client, server = self.pair(call())
        message = call(b"data")
        for sender, receiver, data in (client, server, message), (server, client, reply(message)):
            for byte in words(0, len(data)) + data + words(0, LAST):
                sender.socket.sendall(bytes([byte]))
                self.near.totals(), self.back.totals()  # which gives them time to read it
            self.assertEqual(receiver.receive(), data)

    def test_many_calls_at_once_answered_backwards(self):
        self.chain()
        client, server = self.pair(call())
        messages = [call(os.urandom(4 * i * i)) for i in range(50)]
        client.send(*messages)
        self.assertTrue([server.receive() for _ in messages] == messages)
        answers = [reply(message, message[::-1]) for message in reversed(messages)]
        server.send(*answers)
        self.assertCountEqual([client.receive() for _ in answers], answers)

    def test_nfs_data_travels_in_chunks(self):
        self.chain()
        client, server = self.pair(call())
        data = os.urandom(100_001)
        write = nfs3(7, opaque(b"file") + words(0, 0, len(data), 0) + opaque(data))
        read = nfs3(6, opaque(b"file") + words(0, 0, len(data)))
        for message, results in (write, words(5, 0, 0)), (read, words(0, 0, len(data), 1) + opaque(data)):
            client.send(message)
            self.assertTrue(server.receive() == message)
            server.send(reply(message, results))
            self.assertTrue(client.receive() == reply(message, results))
        counters = self.back.counters()
        self.assertEqual((counters["read_chunk_bytes"], counters["write_chunk_bytes"]), (len(data), len(data)))

    def test_a_callback_with_the_xid_of_a_call_in_flight(self):
        self.chain()
        client, server = self.pair(call())
        forward, backward = call(b"call", xid=7), call(b"back", xid=7)
        client.send(forward)
        self.assertEqual(server.receive(), forward)
        server.send(backward)
        self.assertEqual(client.receive(), backward)
        client.send(reply(backward, b"kcab"))
        self.assertEqual(server.receive(), reply(backward, b"kcab"))
        server.send(reply(forward, b"llac"))
        self.assertEqual(client.receive(), reply(forward, b"llac"))
        self.assertEqual(self.back.counters()["replies_received"], 1)

    def test_what_can_never_pass_gets_system_err(self):
        self.chain(front="reply_size=8K,extensions=off")
        client, server = self.pair(call())
        server.send(callback := call(bytes(6000)))
        self.assertEqual(server.receive(), reply(callback, status=SYSTEM_ERR))
        client.send(message := call())
        server.send(reply(server.receive(), bytes(100_000)))
        self.assertEqual(client.receive(), reply(message, status=SYSTEM_ERR))
        self.back.logged("answered ERR_CHUNK")

    def test_a_retransmission_is_not_passed_on_and_an_xid_can_be_used_again(self):
        self.chain()
        client, server = self.pair(call())
        first, other, second = call(b"1st ", xid=7), call(), call(b"2nd ", xid=7)
        client.send(first, first, other)
        self.assertEqual([server.receive(), server.receive()], [first, other])
        server.send(reply(first, b"1st "), reply(first, b"late"), reply(other))
        self.assertEqual([client.receive(), client.receive()], [reply(first, b"1st "), reply(other)])
        client.send(second)
        server.send(reply(server.receive(), b"2nd "))
        self.assertEqual(client.receive(), reply(second, b"2nd "))
        self.assertEqual(self.back.counters()["dropped_unknown_xid"], 1)

    def test_a_reply_before_the_call_has_been_read(self):
        self.chain()
        client, server = self.pair(call())
        client.send(message := call(os.urandom(15 << 20)))  # more than the sockets hold
        start = server.read(8)
        server.send(reply(message, status=1), reply(call()))
        wait_for(lambda: self.back.counters()["dropped_unknown_xid"], "both replies to be read")
        self.assertTrue(start + server.read(len(message) - 4) == record(message))
        self.assertEqual(client.receive(), reply(message, status=1))


class BackPressure(Chain):
    def flood(self, client, message):
        """Sends until the client has to wait, and returns how many calls it has begun."""
        client.socket.settimeout(1)
        for count in range(1, 1000):
            try:
                client.send(words(count) + message[4:])
            except TimeoutError:
                return count
        self.fail("the client never had to wait")

    def test_a_server_that_does_not_read_holds_up_its_client_and_no_other(self):
        self.chain(front="credits=4", back="threads=1")
        client, server = self.pair(call())
        count = self.flood(client, call(bytes(256 << 10)))
        self.assertLessEqual(self.back.counters()["calls_received"], 1 + 4)
        self.pair(call())
        client.socket.settimeout(60)
        for xid in range(1, count):
            server.send(reply(server.receive()))
            self.assertEqual(word(client.receive(), 0), xid)

    def test_a_client_that_does_not_read_is_held_up_and_then_loses_nothing(self):
        self.chain(front="credits=4")
        client, server = self.pair(call())
        messages, data = [call() for _ in range(300)], os.urandom(256 << 10)
        client.send(*messages)

        def serve():
            for _ in messages:
                server.send(reply(server.receive(), data))

        with concurrent.futures.ThreadPoolExecutor() as pool:
            served = pool.submit(serve)
            self.assertRaises(TimeoutError, served.result, 1)
            self.assertLess(self.back.counters()["calls_received"], 200)
            for message in messages:
                self.assertTrue(client.receive() == reply(message, data))

    def test_a_stalled_client_is_hung_up_on(self):
        self.chain(front="stall_timeout=500ms")
        client = self.connect(self.near.port)
        client.socket.sendall(record(call())[:-1])
        self.assertTrue(client.ends())
        self.near.logged("stood still .* `stall_timeout`")

    def begin_long_reply(self, size):
        """Returns a client that has yet to read it."""
        client, server = self.pair(call())
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 << 10)
        client.send(nfs3(6, opaque(b"file") + words(0, 0, size)))
        server.send(reply(server.receive(), words(0, 0, size, 1) + opaque(bytes(size))))
        client.read(4 + 24 + 20)
        return client

    def read_slowly(self, client, size):
        """For three times `stall_timeout`, too slowly for the gateway's socket to signal."""
        for _ in range(50):
            client.read(32 << 10)
            time.sleep(0.03)
        client.read(size - 50 * (32 << 10))

    def test_a_client_may_read_a_reply_bit_by_bit(self):
        self.chain(front="stall_timeout=500ms")
        self.read_slowly(self.begin_long_reply(15 << 20), 15 << 20)

    def test_but_not_while_another_waits_for_its_memory(self):
        self.chain(front="stall_timeout=500ms,process_memory=48M")
        other, its_server = self.pair(call())
        slow = self.begin_long_reply(15 << 20)
        other.send(message := nfs3(6, opaque(b"file") + words(0, 0, 15 << 20)))
        self.assertRaises(ConnectionResetError, self.read_slowly, slow, 15 << 20)
        self.near.logged("a record took all of `stall_timeout`, and others wait")
        self.assertEqual(its_server.receive(), message)

    def test_a_client_that_stops_reading_is_hung_up_on(self):
        self.chain(front="stall_timeout=300ms")
        self.begin_long_reply(15 << 20)
        self.near.logged("stood still .* `stall_timeout`")


class Endings(Chain):
    def test_a_call_that_the_server_drops_ends_the_connection(self):
        for front, back in ("", "reply_timeout=300ms"), ("reply_timeout=300ms", ""):
            with self.subTest(front=front, back=back):
                self.chain(front, back)
                client = self.connect(self.near.port)
                client.send(call())
                self.assertTrue(client.ends())  # and not with RDMA_ERROR, which would be an answer
                (self.back if back else self.near).logged("no reply .*within `reply_timeout`")
                wait_for(lambda: self.back.totals()["connections"] == 0, "the connection to go")
                self.assertEqual(self.back.counters()["errors_sent"], 0)

    def test_a_server_that_leaves_has_its_last_reply_delivered(self):
        self.chain(back="drain_timeout=60")
        client, server = self.pair(call())
        answered, dropped = call(), call()
        client.send(answered, dropped)
        server.receive(), server.receive()
        server.send(answer := reply(answered, os.urandom(1 << 20)))
        server.socket.close()
        self.assertTrue(client.receive() == answer)
        self.assertTrue(client.ends())
        self.assertEqual(self.near.counters()["retransmits"], 0)
        self.pair(dropped)[0].reset()

    def test_a_client_that_stops_sending_gets_its_replies(self):
        self.chain()
        client, server = self.pair(call())
        client.send(message := call())
        client.socket.shutdown(socket.SHUT_WR)
        server.send(reply(server.receive()))
        self.assertEqual(client.receive(), reply(message))
        self.assertTrue(client.ends() and server.ends())

    def test_a_callback_to_a_client_that_has_stopped_sending_gets_system_err(self):
        self.chain()
        client, server = self.pair(call())
        client.send(message := call())
        client.socket.shutdown(socket.SHUT_WR)
        server.receive()
        server.send(callback := call())
        self.assertEqual(server.receive(), reply(callback, status=SYSTEM_ERR))
        server.send(reply(message))
        self.assertEqual([client.receive(), client.receive()], [callback, reply(message)])

    def test_calls_of_a_client_that_has_left_do_not_reach_the_server_later(self):
        self.chain()
        client, server = self.pair(call())
        client.send(*[call(bytes(4 << 20)) for _ in range(8)])
        wait_for(lambda: self.back.counters()["calls_received"] == 9, "the calls to arrive")
        client.reset()
        wait_for(lambda: self.back.totals()["connections"] == 0, "the connection to go")
        server.send(reply(server.receive()))  # which had been begun
        self.assertTrue(server.ends())

    def test_few_calls_of_a_client_that_has_left_lie_in_the_socket(self):
        self.chain()
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        client, server = self.pair(call())
        client.send(*[call(bytes(32 << 10)) for _ in range(50)])
        wait_for(lambda: self.back.counters()["calls_received"] == 51, "the calls to arrive")
        client.reset()
        wait_for(lambda: self.back.totals()["connections"] == 0, "the connection to go")
        with self.assertRaises(ConnectionError):
            for _ in range(10):
                server.send(reply(server.receive()))

    def test_calls_that_wait_for_a_credit_are_not_sent_once_their_client_has_left(self):
        self.chain(front="credits=1,spin_us=0")
        client, server = self.pair(call())
        client.send(first := call(), call())
        server.receive()
        # The gateway finds the credit and the reset at the same time.
        wait_for(self.near.is_asleep, "the gateway to sleep")
        self.near.process.send_signal(signal.SIGSTOP)
        self.addCleanup(self.near.process.send_signal, signal.SIGCONT)
        os.waitid(os.P_PID, self.near.process.pid, os.WSTOPPED)
        server.send(reply(first))
        wait_for(lambda: self.back.counters()["replies_sent"] == 2, "the reply")
        client.reset()
        self.near.process.send_signal(signal.SIGCONT)
        self.assertTrue(server.ends())

    def test_a_server_that_is_down_and_comes_back(self):
        self.chain()
        address = self.listener.getsockname()
        self.listener.close()
        client = self.connect(self.near.port)
        client.send(call())
        self.assertTrue(client.ends())
        self.back.logged("cannot connect to 127.0.0.1")
        self.listener = self.enterContext(socket.create_server(address))
        self.pair(call())

    def test_an_rdma_server_that_is_down(self):
        front = self.front(1)
        self.assertTrue(self.connect(front.port).ends())
        front.logged("connection refused")

    def test_bad_records_end_their_connection_alone(self):
        self.chain(front="max_message=64K", back="max_message=64K")
        bystander, its_server = self.pair(call())
        cases = {
            "too long": words(LAST | 65540),
            "too long in all": (words(40_000) + bytes(40_000)) * 2,
            "empty": words(LAST),
            "no type": record(words(1)),
            "bad type": record(words(1, 2, 0, 0)),
            "odd length": record(reply(call()) + b"x"),
            "short call": record(words(1, 0, 2)),
        }
        for name, data in cases.items():
            for side in 0, 1:
                with self.subTest(name, side=side):
                    ends = self.pair(call())
                    ends[side].socket.sendall(data)
                    self.assertTrue(ends[0].ends() and ends[1].ends())
        for gateway in self.near, self.back:
            gateway.logged("`max_message` is 65536"), gateway.logged("no RPC message")
        bystander.send(message := call())
        self.assertEqual(its_server.receive(), message)

    def test_connections_leave_no_descriptor_behind(self):
        self.chain()

        def descriptors():
            return [len(os.listdir(f"/proc/{each.process.pid}/fd")) for each in (self.near, self.back)]

        self.pair(call())  # a process opens the file of its figures with its first connection
        before = descriptors()
        for i in range(20):
            client, server = self.pair(call())
            client.send(call(bytes(100_000)))
            server.send(call())
            for end in (client, server) if i % 2 else (server, client):
                end.reset()
        wait_for(lambda: descriptors() == before, "the descriptors to be closed")
