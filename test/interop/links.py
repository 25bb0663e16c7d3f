"""Only in the lab: links of a test's own, with an rxe device at each end."""

import pathlib

from programs import RPCPING, attempt, run
from test_recovery import wait_for


def configure(interface, key, value):
    pathlib.Path("/proc/sys/net/ipv4/conf", interface, key).write_text(f"{value:d}")


def set_passing(link, passes):
    """Drops packets as they arrive: once rxe has failed to send one, it never makes a connection again."""
    for interface in link, f"{link}-far":
        configure(interface, "accept_local", passes)


def add_interface(test, name, *kind):
    run("ip", "link", "add", "name", name, "type", *kind)
    test.addCleanup(run, "ip", "link", "delete", "dev", name)


def add_devices(*ends):
    """For the client's interface and address, and the server's."""
    for interface, address in ends:
        configure(interface, "accept_local", True)
        configure(interface, "rp_filter", 0)
        run("ip", "address", "add", f"{address}/25", "dev", interface)
        run("ip", "link", "set", interface, "up")
        run("rdma", "link", "add", f"rxe-{interface}", "type", "rxe", "netdev", interface)
    (_, client), (_, server) = ends
    wait_for(lambda: attempt(RPCPING, "-c", 1, "-o", f"bind={client}", server).returncode == 0)


def add_link(test, link, client, server):
    """It lasts as long as the test. The client's device is rxe-LINK, and the server's rxe-LINK-far."""
    add_interface(test, link, "veth", "peer", f"{link}-far")
    add_devices((link, client), (f"{link}-far", server))


def add_bond(test, client, server):
    """A switch between the client's `wire` and the server's `bond`. Returns the bond's ports, the active one first."""
    ports = "first", "second"
    add_interface(test, "switch", "bridge")
    configure("switch", "arp_ignore", 1)
    run("ip", "link", "set", "switch", "up")
    add_interface(test, "bond", "bond", "mode", "active-backup")
    for interface in "wire", *ports:
        add_interface(test, interface, "veth", "peer", f"{interface}-far")
        run("ip", "link", "set", f"{interface}-far", "master", "switch", "up")
    for port in ports:
        run("ip", "link", "set", port, "master", "bond")
    add_devices(("wire", client), ("bond", server))
    return ports
