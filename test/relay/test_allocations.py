"""Each allocation fails in turn while a peer connects, calls and leaves. That may cost only that peer."""

import contextlib
import itertools
import os
import resource
import struct
import threading
import time

from programs import BUILD
from rdma_client import OPTIONS
from records import Peer, call, lookup3, mount, nfs3, opaque, reply, word, words
from servers import MODULE, MOUNT_PORT, Chain, wait_for

LIBRARY = BUILD / "test/relay/failing-allocations.so"
READ, WRITE, REMOVE = 6, 7, 12
DATA = os.urandom(40_000)
QUICK = "connect_timeout=5,reply_timeout=5,drain_timeout=0,log=info"


class Failing(Chain):
    def setUp(self):
        self.plan, self.environment = self.shared_file()

    def count(self):
        return struct.unpack_from("q", self.plan)[0]

    def visit(self, port, messages):
        client = self.connect(port)
        client.socket.settimeout(0.25)  # a peer that is left waiting only has to leave
        with contextlib.suppress(ConnectionError, TimeoutError):
            for message in messages[:-1]:
                client.send(message)
                while word(answer := client.receive(), 1) == 0:
                    client.send(reply(answer))
            client.send(messages[-1])
        client.reset()
        for _ in range(20):  # leaving allocates too
            before = self.count()
            time.sleep(0.003)
            if self.count() == before:
                break

    def fail_each(self, victim, port, make_messages):
        bystander = self.connect(port)
        bystander.results_of(make_messages()[0])  # Ganesha keeps the file open
        before = victim.descriptors()
        for in_a_row in 1, 1 << 40:
            for number in itertools.count():
                first = self.count() + number
                self.plan[8:24] = struct.pack("qq", first, first + in_a_row)
                self.visit(port, make_messages())
                self.plan[8:24] = bytes(16)
                has_failed = self.count() > first
                self.assertIsNone(victim.process.poll(), f"allocation {number}, {in_a_row} in a row")
                bystander.results_of(nfs3(0, b""))
                if not has_failed:
                    break
            self.assertGreater(number, 20)
        wait_for(lambda: victim.descriptors() <= before, "the descriptors to be closed")
        self.connect(port).results_of(nfs3(0, b""))


class Gateway(Failing):
    def serve(self):
        def answer(server):
            with contextlib.suppress(OSError), server.socket:
                while message := server.receive():
                    if word(message, 1) == 0 and word(message, 5) == 2:
                        server.send(call(), reply(message, DATA))
                    elif word(message, 1) == 0:
                        server.send(reply(message))

        def accept(listener):
            with contextlib.suppress(OSError):
                while server := Peer(listener.accept()[0]):
                    threading.Thread(target=answer, args=[server], daemon=True).start()

        threading.Thread(target=accept, args=[self.listener], daemon=True).start()

    @staticmethod
    def messages():
        return [call(), call(DATA, 2), call(DATA, 2)]

    def test_in_front_of_a_server(self):
        self.back_only(QUICK, LD_PRELOAD=str(LIBRARY), **self.environment)
        self.serve()
        self.fail_each(self.back, self.front(self.back.port).port, self.messages)

    def test_in_front_of_clients(self):
        self.back_only(QUICK)
        self.serve()
        near = self.gateway("tcp://127.0.0.1:0", f"rdma://127.0.0.1:{self.back.port}", f"insecure,threads=2,{QUICK}",
                            LD_PRELOAD=str(LIBRARY), **self.environment)
        self.fail_each(near, near.port, self.messages)

    def test_a_reply_that_finds_no_memory_at_first_is_still_kept_for_its_resend(self):
        self.back_only(f"{OPTIONS},threads=1", LD_PRELOAD=str(LIBRARY), **self.environment)
        (old := self.connect_rdma(self.back.port)).send(message := call())
        (server := self.accept()).receive()
        wait_for(self.back.is_asleep, "the gateway to sleep")
        self.plan[8:24] = struct.pack("qq", self.count(), self.count() + 1)
        server.send(reply(message, DATA[:20_000]))
        self.assertTrue(old.ends())
        self.listener.close()
        self.assertTrue(self.connect_rdma(self.back.port).results_of(message) == DATA[:20_000])

    def test_descriptors_run_out(self):
        self.chain()
        self.serve()
        bystander = self.connect(self.near.port)
        bystander.results_of(call())
        for gateway, before in [(each, each.descriptors()) for each in (self.near, self.back)]:
            wait_for(lambda: gateway.descriptors() == before, "earlier clients to go")
            pid = gateway.process.pid
            limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            for spare in range(3):
                resource.prlimit(pid, resource.RLIMIT_NOFILE, (before + spare, limits[1]))
                self.visit(self.near.port, self.messages())
                bystander.results_of(call())
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            gateway.logged("Too many open files")
            (client := self.connect(self.near.port)).results_of(call())
            client.reset()
            wait_for(lambda: gateway.descriptors() == before, "the descriptors to be closed")


class Module(Failing):
    def test_in_ganesha(self):
        ganesha = self.ganesha().start(QUICK, module=f"{LIBRARY}:{MODULE}", environment=self.environment)
        (ganesha.home / "open/file").touch()
        port = self.front(20049).port
        directory = mount(self.connect(MOUNT_PORT), ganesha.home / "open")
        file = lookup3(self.connect(port), directory, b"file")

        def messages():
            write = file + words(0, 0, len(DATA), 0) + opaque(DATA)
            read = file + words(0, 0, len(DATA))
            remove = directory + opaque(b"none")
            return [nfs3(WRITE, write), nfs3(READ, read), nfs3(REMOVE, remove), nfs3(WRITE, write)]

        self.fail_each(ganesha, port, messages)
        ganesha.process.terminate()
        self.assertEqual(ganesha.process.wait(60), 0)
