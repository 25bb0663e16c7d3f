"""Servers on loopback that do what no server of ours would."""

import contextlib
import socket
import struct
import threading

ACCEPT, REJECT = 0x10, 0x30
RDMA_MSG, RDMA_ERROR, ERR_VERS = 0, 4, 1


def words(*values):
    return struct.pack(f"!{len(values)}I", *values)


@contextlib.contextmanager
def server(behave):
    """Gives the address at which `behave` gets the first connection, as a file."""
    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as peer, peer.makefile("rwb") as stream:
            behave(stream)
            stream.flush()
            stream.read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def start(stream, flags):
    """Answers an MPA request (RFC 6581), without CRC."""
    stream.read(struct.unpack("!18xH", stream.read(20))[0])
    stream.write(b"MPA ID Rep Frame" + struct.pack("!BBHHH", flags, 2, 4, 1, 1))
    stream.flush()


def iwarp(answer):
    """Answers each Send with what `answer(xid, version)` gives, if anything. It needs crc=off."""
    def behave(stream):
        start(stream, ACCEPT)
        sent = 0
        while length := stream.read(2):
            segment = stream.read((int.from_bytes(length, "big") + 5) // 4 * 4 + 2)
            if segment[0] & 0x80:  # tagged
                continue
            xid = segment[18:22]
            call = segment[segment.index(xid + words(0, 2), 22):]
            if reply := answer(*struct.unpack_from("!I12xI", call)):
                sent += 1
                stream.write(struct.pack("!HBB", 18 + len(reply), 0x41, 0x43) + words(0, 0, sent, 0) + reply + words(0))
                stream.flush()
    return behave


def reply(xid, *body):
    """An RPC reply in a Send that grants 7 credits."""
    return words(xid, 1, 7, RDMA_MSG, 0, 0, 0, xid, 1, *body)


def accepted(xid, *body):
    return reply(xid, 0, 0, 0, *body)
