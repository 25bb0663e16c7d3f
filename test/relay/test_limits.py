"""The gateway within its memory and its descriptors, whatever its peers do."""

import concurrent.futures
import contextlib
import os
import queue
import select
import time

from rdma_client import OPTIONS
from records import LAST, PATIENCE, SYSTEM_ERR, call, nfs3, opaque, record, reply, word, words
from servers import Chain, resident_mib, wait_for

MIB = 1 << 20
READ, WRITE = 6, 7
LIMIT_MIB = 64
LIMIT = f"process_memory={LIMIT_MIB}M"
# What docs/rpcrdma-gateway.md states, for the few connections of these tests.
FIXED_MIB = 24
# A sanitizer's own memory counts as the gateway's.
SLACK = 8 if os.environ.get("RPCRDMA_TEST_SANITIZED") == "true" else 1


def read3(size):
    return nfs3(READ, opaque(b"file") + words(0, 0, size))


def write3(size):
    return nfs3(WRITE, opaque(b"file") + words(0, 0, size, 0) + opaque(bytes(size)))


def data_of(size):
    return words(0, 0, size, 1) + opaque(bytes(size))


class Pressing(Chain):
    def setUp(self):
        self.pool = concurrent.futures.ThreadPoolExecutor(100)
        self.addCleanup(self.pool.shutdown, wait=False)

    def answer(self, server, count, results, fragment=None):
        for _ in range(count):
            server.socket.sendall(record(reply(server.receive(), results), fragment))


class Memory(Pressing):
    def settle(self, gateway):
        """Returns once the gateway has used no CPU for a while, which it never does if waiting takes any."""
        def is_idle():
            before = gateway.cpu_ticks()
            time.sleep(0.4)
            return gateway.cpu_ticks() == before

        wait_for(is_idle, "the gateway to sleep", 25)

    def assert_within_the_limit(self, gateway):
        self.assertLess(resident_mib(gateway.process.pid), SLACK * (LIMIT_MIB + FIXED_MIB))

    def test_clients_that_do_not_read_their_replies(self):
        self.chain(front=LIMIT)
        pairs, count, size = [self.pair(call()) for _ in range(3)], 16, 4 * MIB
        for client, server in pairs:
            client.send(*(read3(size) for _ in range(count)))
            self.pool.submit(self.answer, server, count, data_of(size))
        self.settle(self.near)
        sizes = self.pool.map(lambda pair: {len(pair[0].receive()) for _ in range(count)}, pairs)
        self.assertEqual(list(sizes), [{24 + len(data_of(size))}] * len(pairs))
        self.assert_within_the_limit(self.near)

    def test_many_clients_write_to_a_server_that_has_stalled(self):
        for fragment in None, 60_000:
            with self.subTest(fragment=fragment):
                self.chain(front=f"{LIMIT},threads=2", back=LIMIT)
                pairs, count = [self.pair(call()) for _ in range(20)], 2
                for client, _ in pairs:
                    data = b"".join(record(write3(4 * MIB), fragment) for _ in range(count))
                    self.pool.submit(client.socket.sendall, data)
                for gateway in self.near, self.back:
                    self.settle(gateway)
                list(self.pool.map(lambda pair: self.answer(pair[1], count, words(5, 0, 0)), pairs))
                for client, _ in pairs:
                    self.assertEqual([client.receive()[24:] for _ in range(count)], [words(5, 0, 0)] * count)
                for gateway in self.near, self.back:
                    self.assert_within_the_limit(gateway)

    def test_a_server_sends_far_more_than_its_clients_made_room_for(self):
        self.chain(back=LIMIT)
        pairs, rests = [self.pair(call()) for _ in range(20)], []
        for client, server in pairs:
            client.send(read3(4))
            answer = record(reply(server.receive(), data_of(8 * MIB)))
            rests.append((server, self.pool.submit(server.socket.sendall, answer[:-1]), answer[-1:]))
        self.settle(self.back)
        list(self.pool.map(lambda rest: rest[1].result() or rest[0].socket.sendall(rest[2]), rests))
        for client, _ in pairs:
            self.assertEqual(word(client.receive(), 5), SYSTEM_ERR)
        self.assert_within_the_limit(self.back)

    def test_replies_that_are_kept_for_resends(self):
        self.chain(back=LIMIT)
        for _ in range(10):
            client, server = self.pair(call())
            client.send(*(call() for _ in range(50)))
            served = self.pool.submit(self.answer, server, 50, bytes(200_000))
            self.assertEqual({len(client.receive()) for _ in range(50)}, {200_024})
            served.result()
            client.reset()
        self.assert_within_the_limit(self.back)

    def test_clients_that_only_announce_a_long_record_keep_no_memory_from_others(self):
        self.chain(front=f"{LIMIT},stall_timeout=1h")
        for _ in range(10):
            self.pair(call())[0].socket.sendall(words(LAST | 16 * MIB) + call())
        self.pair(write3(MIB))

    def test_a_message_that_is_larger_than_the_limit_passes_alone(self):
        self.chain(front="process_memory=64K", back="process_memory=64K")
        client, server = self.pair(write3(4 * MIB))
        client.send(read3(4 * MIB))
        self.pool.submit(self.answer, server, 1, data_of(4 * MIB), 60_000)
        self.assertTrue(client.receive()[24:] == data_of(4 * MIB))


class CallbacksBehindCalls(Pressing):
    def pipeline(self, count, size):
        """The server calls back before it answers. Returns how many replies come."""
        client, server = self.pair(call())
        outgoing = queue.Queue()
        self.addCleanup(outgoing.put, None)
        for _ in range(count):
            outgoing.put(call(bytes(size)))

        def serve():
            while message := server.receive():
                server.send(reply(message) if word(message, 1) else call(xid=word(message, 0)))

        def send():
            while message := outgoing.get():
                client.send(message)

        self.pool.submit(serve), self.pool.submit(send)
        replies = 0
        with contextlib.suppress(ConnectionResetError):
            while replies < count:
                message = client.receive()
                replies += word(message, 1)
                if not word(message, 1):
                    outgoing.put(reply(message))
        return replies

    def test_their_replies_are_reached(self):
        self.chain(front="connection_memory=8M")
        for count, size in (129, 0), (2000, 0), (24, MIB):
            with self.subTest(count=count, size=size):
                self.assertEqual(self.pipeline(count, size), count)

    def test_beyond_process_memory_the_gateway_hangs_up_and_says_why(self):
        self.chain(front="process_memory=4M,stall_timeout=500ms")
        self.assertLess(self.pipeline(24, MIB), 24)
        self.near.logged("hanging up: .*`process_memory`")


class Descriptors(Chain):
    def test_an_rdma_front_admits_only_clients_that_it_can_serve(self):
        self.back_only(OPTIONS, under=["prlimit", "--nofile=64"])
        pairs = []
        while True:
            client = self.connect_rdma(self.back.port)
            client.send(message := call())
            if client.socket in select.select([client.socket, self.listener], [], [], PATIENCE)[0]:
                break
            pairs.append((client, self.accept(), message))
        self.back.logged("turned away: RLIMIT_NOFILE .* is 64")
        self.assertGreater(len(pairs), 10)
        for client, server, message in pairs:
            server.send(reply(server.receive()))
            self.assertEqual(client.receive(), reply(message))

    def test_unfinished_handshakes_are_turned_away_with_the_limit_that_holds(self):
        for options, limit in ("", "RLIMIT_NOFILE"), ("max_connections=5", "all 5 of `max_connections`"):
            self.back_only(options, under=["prlimit", "--nofile=64"])
            for _ in range(64):
                self.connect(self.back.port)
            self.assertRegex(self.back.logged("turned away.*")[0], limit)

    def test_a_tcp_front_outlasts_a_crowd(self):
        self.back_only()
        self.near = self.gateway("tcp://127.0.0.1:0", f"rdma://127.0.0.1:{self.back.port}",
                                 "insecure,threads=1,drain_timeout=0", under=["prlimit", "--nofile=64"])
        client, server = self.pair(call())
        before = self.near.descriptors()
        crowd = [self.connect(self.near.port) for _ in range(100)]
        self.near.logged("turned away .* RLIMIT_NOFILE .* is 64")
        client.send(message := call())
        self.assertEqual(server.receive(), message)
        for each in crowd:
            each.reset()
        wait_for(lambda: self.near.descriptors() == before, "the crowd to go")
        self.pair(call())
