"""Watches the packets that arrive at a network interface."""

import collections
import contextlib
import socket
import struct

ALL_PROTOCOLS, IPV4, IPV6 = 0x0003, 0x0800, 0x86DD
Packet = collections.namedtuple("Packet", "traffic_class protocol source_port destination_port payload")


def parse(frame, kind):
    if kind == IPV4:
        traffic_class, protocol, rest = frame[1], frame[9], frame[(frame[0] & 15) * 4:]
    else:
        traffic_class, protocol, rest = int.from_bytes(frame[:2], "big") >> 4 & 0xFF, frame[6], frame[40:]
    header = (rest[12] >> 4) * 4 if protocol == socket.IPPROTO_TCP else 8
    return Packet(traffic_class, protocol, *struct.unpack_from("!HH", rest), rest[header:])


@contextlib.contextmanager
def arriving(interface):
    """Gives a list that holds them afterwards. They have to fit a socket's buffer."""
    packets = []
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as tap:
        tap.bind((interface, ALL_PROTOCOLS))
        yield packets
        with contextlib.suppress(BlockingIOError):
            while True:
                frame, (_, kind, direction, *_) = tap.recvfrom(200)
                if kind in (IPV4, IPV6) and direction != socket.PACKET_OUTGOING:
                    packets.append(parse(frame, kind))


def classes_on_tcp(packets, port):
    """Those of the segments with data that go to `port`, and of those that come from it."""
    data = [each for each in packets if each.protocol == socket.IPPROTO_TCP and each.payload]
    return ({each.traffic_class for each in data if each.destination_port == port},
            {each.traffic_class for each in data if each.source_port == port})
