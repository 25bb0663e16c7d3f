"""ONC RPC on TCP, by hand, for the tests' own clients and servers."""

import itertools
import random
import socket
import struct

PATIENCE = 60
LAST = 0x8000_0000
NFS, MOUNT, OWN = 100003, 100005, 0x2004_9004
SYSTEM_ERR = 5
XIDS = itertools.count(random.randrange(1 << 31))


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def word(data, index):
    return struct.unpack_from(">I", data, 4 * index)[0]


def opaque(data):
    return words(len(data)) + data + bytes(-len(data) % 4)


def auth_sys(stamp=0, uid=0, gid=0):
    return words(1) + opaque(words(stamp) + opaque(b"test") + words(uid, gid, 0))


def call(arguments=b"", procedure=1, program=OWN, version=1, xid=None, credential=auth_sys()):
    header = words(next(XIDS) if xid is None else xid, 0, 2, program, version, procedure)
    return header + credential + words(0, 0) + arguments


def reply(to, results=b"", status=0):
    return to[:4] + words(1, 0, 0, 0, status) + results


def record(message, fragment=None):
    starts = range(0, len(message), fragment or len(message))
    pieces = [message[start : start + starts.step] for start in starts]
    return b"".join(words(len(piece) | (LAST if i == len(pieces) else 0)) + piece for i, piece in enumerate(pieces, 1))


class Peer:
    """One end of a stream of records."""

    def __init__(self, connected):
        self.socket = connected
        connected.settimeout(PATIENCE)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, *messages):
        self.socket.sendall(b"".join(map(record, messages)))

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            data += (more := self.socket.recv(min(size - len(data), 1 << 20)))
            if not more:
                raise ConnectionResetError("the stream has ended")
        return bytes(data)

    def receive(self):
        fragments, mark = [], 0
        while not mark & LAST:
            mark = word(self.read(4), 0)
            fragments.append(self.read(mark & ~LAST))
        return b"".join(fragments)

    def results_of(self, message):
        self.send(message)
        answer = self.receive()
        assert answer[:24] == reply(message), answer[:24].hex()
        return answer[24:]

    def ends(self):
        """Waits for the next thing, and says whether that is the end of the stream."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


def handle_in(results):
    """The file handle, encoded, behind a status that has to be 0."""
    assert word(results, 0) == 0, word(results, 0)
    return opaque(results[8 : 8 + word(results, 1)])


def mount(peer, path):
    return handle_in(peer.results_of(call(opaque(bytes(path)), 1, MOUNT, 3)))


def lookup3(peer, directory, name):
    return handle_in(peer.results_of(nfs3(3, directory + opaque(name))))


def nfs3(procedure, arguments, xid=None):
    return call(arguments, procedure, NFS, 3, xid)


def under_gss(xid, sequence_number, procedure=12):
    """A REMOVE of NFSv3 by default, in a context that no server has."""
    credential = words(6) + opaque(words(1, 0, sequence_number, 3) + opaque(b"context"))
    return call(opaque(words(sequence_number) * 8), procedure, NFS, 3, xid, credential)
