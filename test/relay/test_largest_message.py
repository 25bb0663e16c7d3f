"""A message of the default `max_message` passes the gateway's other default limits."""

import concurrent.futures

from records import call, nfs3, opaque, record, reply, words
from servers import Chain

MAX_MESSAGE = 256 << 20
READ = 6


class LargestMessage(Chain):
    def test_as_a_call_and_as_a_reply_in_fragments(self):
        self.chain(front="crc=off", back="crc=off")
        client, server = self.pair(call())
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(client.send, message := call(bytes(MAX_MESSAGE - len(call()))))
            self.assertTrue(server.receive() == message)
            server.send(reply(message))
            self.assertEqual(client.receive(), reply(message))

            size = MAX_MESSAGE - 44
            client.send(nfs3(READ, opaque(b"file") + words(0, 0, size)))
            message = reply(server.receive(), words(0, 0, size, 1) + opaque(bytes(size)))
            pool.submit(server.socket.sendall, record(message, 1 << 20))
            self.assertTrue(client.receive() == message)
