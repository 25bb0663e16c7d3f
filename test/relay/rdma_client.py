"""A client on the built-in fabric that sends what the library would not. All goes inline, without CRC."""

import itertools
import struct

from records import Peer, word, words

INLINE_KIB = 32
OPTIONS = f"crc=off,inline={INLINE_KIB}K"
RDMA_ERROR, CREDITS = 4, 64
GENERATIONS = itertools.count(1)
# docs/extensions.md
NO_REPLY, HAS_RUN = 0x8000_0000, 0x8000_0001


def extensions(identity):
    return b"rdmx" + (struct.pack(">BxH16s4xQ", 1, 3, identity, next(GENERATIONS)) if identity else b"\1\0\0\1")


class RdmaClient(Peer):
    """The server needs OPTIONS."""

    def __init__(self, connected, identity=None):
        super().__init__(connected)
        self.sends = 0
        private = struct.pack(">HHI4B", 1, 1, 0xF6AB_0E18, 1, 0, INLINE_KIB - 1, INLINE_KIB - 1)
        private += extensions(identity)
        connected.sendall(b"MPA ID Req Frame" + struct.pack(">BBH", 0x10, 2, len(private)) + private)
        self.read(struct.unpack(">18xH", self.read(20))[0])

    def frame(self, message, flags):
        self.sends += 1
        header = words(word(message, 0), 1, CREDITS | flags, 0, 0, 0, 0)
        segment = b"\x41\x43" + words(0, 0, self.sends, 0) + header + message
        return struct.pack(">H", len(segment)) + segment + words(0)

    def send(self, *messages, flags=0):
        self.socket.sendall(b"".join(self.frame(message, flags) for message in messages))

    def receive(self):
        """An RPC message, or the code of an RDMA_ERROR."""
        data, is_last = b"", False
        while not is_last:
            size = int.from_bytes(self.read(2), "big")
            segment = self.read(size + -(size + 2) % 4 + 4)
            data, is_last = data + segment[18:size], segment[0] & 0x40
        return word(data, 4) if word(data, 3) == RDMA_ERROR else data[28:]
