"""Only in the lab: links of a test's own, each a pair of interfaces with an rxe device on both."""

import pathlib

from programs import RPCPING, attempt, run
from test_recovery import wait_for


def configure(interface, key, value):
    pathlib.Path("/proc/sys/net/ipv4/conf", interface, key).write_text(f"{value:d}")


def set_passing(link, passes):
    """Drops packets as they arrive: once rxe has failed to send one, it never makes a connection again."""
    for interface in link, f"{link}-far":
        configure(interface, "accept_local", passes)


def add_link(test, link, client, server):
    """It lasts as long as the test. The client's device is rxe-LINK, and the server's rxe-LINK-far."""
    run("ip", "link", "add", link, "type", "veth", "peer", f"{link}-far")
    test.addCleanup(run, "ip", "link", "delete", link)
    set_passing(link, True)
    for interface, address in (link, client), (f"{link}-far", server):
        configure(interface, "rp_filter", 0)
        run("ip", "address", "add", f"{address}/25", "dev", interface)
        run("ip", "link", "set", interface, "up")
        run("rdma", "link", "add", f"rxe-{interface}", "type", "rxe", "netdev", interface)
    wait_for(lambda: attempt(RPCPING, "-c", 1, "-o", f"bind={client}", server).returncode == 0)
