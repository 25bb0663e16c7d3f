"""A client host, a router that spoils single connections, and this host as the server."""

import contextlib
import itertools
import json

from programs import run

CLIENT, SERVER = "10.9.1.2", "10.9.2.2"
ON_CLIENT = ("ip", "netns", "exec", "client")
TC, DEVICE = ("tc", "-n", "router"), ("dev", "to-server")
QUEUE_NUMBERS = itertools.count(2)


def set_up():
    run("sh", "-ec", f"""
        ip netns add client
        ip netns add router
        ip netns exec router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
        ip link add name to-client netns router type veth peer name eth netns client
        ip link add name to-server netns router type veth peer name eth
        join() {{
            ip -n router address add $2/24 dev $1
            ip -n router link set $1 up
            $4 ip address add $3/24 dev eth
            $4 ip link set eth up
            $4 ip route add default via $2
        }}
        join to-client 10.9.1.1 {CLIENT} '{" ".join(ON_CLIENT)}'
        join to-server 10.9.2.1 {SERVER}
    """)


@contextlib.contextmanager
def queues():
    """What holding() needs. All connections are at full speed again afterwards."""
    run(*TC, "qdisc", "add", *DEVICE, "root", "handle", "1:", "htb")
    try:
        yield
    finally:
        run(*TC, "qdisc", "del", *DEVICE, "root")


def queue_statistics():
    """By handle."""
    return {each["handle"]: each for each in json.loads(run(*TC, "-s", "-json", "qdisc", "show", *DEVICE))}


@contextlib.contextmanager
def holding(port, late):
    """Keeps what the connection from that client port sends in the router, where a reset cannot discard it.

    Afterwards it goes on slowly, or the end of the connection would arrive with its calls, and the server would
    skip them. The list `late` gets the number of bytes that were held, less the most that headers can take.
    """
    number = f"{next(QUEUE_NUMBERS):x}"
    queue = (*DEVICE, "parent", f"1:{number}", "handle", f"{number}:", "tbf", "burst", 1600, "limit", "1M", "rate")
    run(*TC, "class", "add", *DEVICE, "classid", f"1:{number}", "htb", "rate", "100mbit", "quantum", 1600)
    run(*TC, "qdisc", "add", *queue, "80bit")
    run(*TC, "filter", "add", *DEVICE, "protocol", "ip", "prio", 1, "u32",
        "match", "ip", "sport", port, "0xffff", "flowid", f"1:{number}")
    yield
    held = queue_statistics()[f"{number}:"]
    late.append(held["backlog"] - held["qlen"] * (14 + 20 + 60))
    run(*TC, "qdisc", "change", *queue, "200kbit")


@contextlib.contextmanager
def dropping(port, calls, replies):
    """Silently drops what the connection from that client port sends, or receives, or both."""
    rules = [("from", CLIENT, "sport", port)] * calls + [("to", CLIENT, "dport", port)] * replies
    for rule in rules:
        run("ip", "-n", "router", "rule", "add", *rule, "blackhole")
    try:
        yield
    finally:
        for rule in rules:
            run("ip", "-n", "router", "rule", "del", *rule, "blackhole")


def reset(port, at_client):
    """Aborts the socket at one end of the connection from that client port."""
    if at_client:
        run(*ON_CLIENT, "ss", "--tcp", "--kill", "src", f"{CLIENT}:{port}")
    else:
        run("ss", "--tcp", "--kill", "dst", f"{CLIENT}:{port}")


def is_quiet():
    """Whether neither the client host nor the router has bytes left to send, and the server has read all."""
    def queued(column, *command):
        return any(int(line.split()[column]) for line in run(*command).splitlines())

    sockets = ("ss", "--tcp", "--no-header", "state", "connected")
    return not (queued(2, *ON_CLIENT, *sockets) or any(each["qlen"] for each in queue_statistics().values())
                or queued(1, *sockets, "dst", CLIENT))
