"""The example that finds the transport with dlopen."""

import os
import subprocess

from programs import BUILD, attempt, run
from records import call, opaque, reply, word, words
from servers import Case

SERVER = BUILD / "docs/examples/dlopen-server"
LIBRARY = BUILD / "lib/librpcrdma.so.1"
FETCH, READ, CALL_BACK = 0x2004_9002, 1, 2


class DlopenServer(Case):
    def setUp(self):
        self.file = self.directory() / "file"
        self.file.write_bytes(os.urandom(3_000_001))

    def start(self):
        self.server = self.enterContext(
            subprocess.Popen([SERVER, LIBRARY, "127.0.0.1:0", self.file], stdout=subprocess.PIPE)
        )
        self.addCleanup(self.server.kill)
        return int(self.server.stdout.readline())

    def test_it_is_not_linked_with_the_library(self):
        self.assertNotIn("rpcrdma.so", run("ldd", SERVER))

    def test_an_rpcgen_client_fetches_through_write_chunks(self):
        copy = self.file.with_name("copy")
        run(BUILD / "docs/examples/fetch", f"127.0.0.1:{self.start()}", copy)
        self.assertTrue(copy.read_bytes() == self.file.read_bytes())

    def test_a_reply_overtakes_one_that_waits_for_a_callback(self):
        client = self.connect(self.front(self.start()).port)
        client.results_of(call(b"", 0, FETCH))
        client.send(slow := call(words(0x4000_0000, 9), CALL_BACK, FETCH))
        callback = client.receive()
        self.assertEqual([word(callback, i) for i in range(1, 6)], [0, 2, 0x4000_0000, 9, 0])
        results = client.results_of(call(words(0, 3, 500_001), READ, FETCH))
        self.assertTrue(results == words(0) + opaque(self.file.read_bytes()[3:500_004]))

        self.server.terminate()  # it drains
        client.send(reply(callback))
        self.assertEqual(client.receive(), reply(slow, words(0)))
        self.assertEqual(self.server.wait(60), 0)

    def test_a_version_that_the_library_does_not_offer(self):
        for version in 0, 200:
            done = attempt(SERVER, LIBRARY, "127.0.0.1:0", self.file, version, timeout=60)
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertIn("does not offer that version", done.stderr)
