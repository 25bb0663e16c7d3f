"""The module under Valgrind, because AddressSanitizer cannot start Ganesha."""

import os
import xml.etree.ElementTree

from programs import run
from rdma_client import HAS_RUN, NO_REPLY, OPTIONS
from records import lookup3, mount, nfs3, opaque, word, words
from servers import MOUNT_PORT, Case, wait_for

RDMA_PORT = 20049
READ, WRITE, REMOVE = 6, 7, 12


def is_ours(error):
    """Ganesha and its libraries have findings of their own."""
    if "recvfrom" in error.findtext("what", "") and error.findtext("auxwhat").startswith("Address 0x0 "):
        return False  # with MSG_TRUNC, recv() discards bytes and needs no buffer
    objects = [os.path.basename(each.text) for each in error.iter("obj")]
    if error.findtext("kind").startswith("Leak"):
        objects = objects[:3]  # the allocator and who called it
    return any(name.startswith(("ganesha.so", "librpcrdma")) for name in objects)


def local_sockets_of(server):
    listing = run("ss", "--unix", "--all", "--processes")
    return listing.count(f"pid={server.process.pid},")


class Module(Case):
    def test_calls_resends_and_clients_that_leave(self):
        ganesha = self.ganesha()
        report = ganesha.home / "report"
        valgrind = ["valgrind", "--xml=yes", f"--xml-file={report}", "--fair-sched=yes", "--show-leak-kinds=definite"]
        ganesha.start(f"{OPTIONS},threads=2,spin_us=0", under=valgrind)
        (ganesha.home / "open/file").touch()
        port = (front := self.front(RDMA_PORT)).port
        root = mount(self.connect(MOUNT_PORT), ganesha.home / "open")
        before = local_sockets_of(ganesha)
        file = lookup3(self.connect(port), root, b"file")

        for size in 100, 20_000, 300_001:
            data, client = os.urandom(size), self.connect(port)
            write, read = file + words(0, 0, size, 0) + opaque(data), file + words(0, 0, size)
            self.assertEqual(word(client.results_of(nfs3(WRITE, write)), 0), 0)
            self.assertTrue(client.results_of(nfs3(READ, read)).endswith(opaque(data)))
            messages = [nfs3(*each) for each in [(WRITE, write), (READ, read)] * 4]
            client.send(*messages)
            client.receive()
            client.reset()
            client = self.connect(port)
            client.send(*messages)
            self.assertEqual([word(client.receive(), 6) for _ in messages], [0] * len(messages))

        client = self.connect_rdma(RDMA_PORT)
        client.send(nfs3(WRITE, file + words(0, 0, 20_000, 0) + opaque(bytes(20_000))), flags=NO_REPLY)
        self.assertEqual(client.receive(), HAS_RUN)
        remove = nfs3(REMOVE, root + opaque(b"file"))
        for _ in range(2):
            self.assertEqual(word(self.connect(port).results_of(remove), 0), 0)

        # At its shutdown, libntirpc drops the work that is queued, and with it the transports that are ending.
        front.stop()
        client.reset()
        wait_for(lambda: local_sockets_of(ganesha) <= before, "Ganesha to free its transports")
        ganesha.process.terminate()
        self.assertEqual(ganesha.process.wait(120), 0)
        errors = filter(is_ours, xml.etree.ElementTree.parse(report).iter("error"))
        self.assertEqual([" ".join("".join(error.itertext()).split()) for error in errors], [])
