"""A client host, a router that spoils single connections, and this host as the server."""

import contextlib

from programs import run

CLIENT, SERVER = "10.9.1.2", "10.9.2.2"
ON_CLIENT = ("ip", "netns", "exec", "client")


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
def slow_lane():
    """The queue that slow_down() uses. All connections are at full speed again afterwards."""
    run("tc", "-n", "router", "qdisc", "add", "dev", "to-server", "root", "handle", "1:", "htb")
    try:
        run("tc", "-n", "router", "class", "add", "dev", "to-server", "classid", "1:1", "htb",
            "rate", "100kbit", "burst", "100", "cburst", "100")
        yield
    finally:
        run("tc", "-n", "router", "qdisc", "del", "dev", "to-server", "root")


def slow_down(port):
    """Lets the packets from that client port through one by one."""
    run("tc", "-n", "router", "filter", "add", "dev", "to-server", "protocol", "ip", "prio", 1, "u32",
        "match", "ip", "sport", port, "0xffff", "flowid", "1:1")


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
    """Whether no socket of the client host has bytes left to send, and the server has read all that came."""
    def queued(column, *command):
        return any(int(line.split()[column]) for line in run(*command).splitlines())

    sockets = ("ss", "--tcp", "--no-header", "state", "connected")
    return not queued(2, *ON_CLIENT, *sockets) and not queued(1, *sockets, "dst", CLIENT)
