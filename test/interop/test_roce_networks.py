"""Only in the lab: what a RoCE network does to its hosts, on links between two rxe devices."""

import json
import socket
import subprocess
import unittest

from links import add_bond, add_link
from packets import arriving
from programs import RPCPING, attempt, listener, run

CLIENT, SERVER = "203.0.113.1", "203.0.113.2"
PING = RPCPING, "-o", f"bind={CLIENT}"


def classes_on_roce(packets):
    """Those of reliable connections, whose opcodes are below 32. The connection manager uses datagrams."""
    return {each.traffic_class for each in packets
            if (each.protocol, each.destination_port) == (socket.IPPROTO_UDP, 4791) and each.payload[0] < 32}


class RoceNetworks(unittest.TestCase):
    def test_traffic_class(self):
        add_link(self, "wire", CLIENT, SERVER)
        for client, server, marks in (("default", "default", ({0}, {0})), (104, "default", ({104}, {104})),
                                      ("default", 136, ({0}, {136})), (104, 136, ({104}, {136}))):
            with self.subTest(client=client, server=server), listener(SERVER, f"traffic_class={server}") as address:
                with arriving("wire-far") as calls, arriving("wire") as replies:
                    run(*PING, "-o", f"traffic_class={client}", "-c", 1, "--op", "echo", "--size", "20K", "--verify",
                        address)
                self.assertEqual((classes_on_roce(calls), classes_on_roce(replies)), marks)

    def test_a_wrong_mtu_is_named(self):
        add_link(self, "wire", CLIENT, SERVER)
        run("ip", "link", "set", "wire", "mtu", 9000)
        with listener(SERVER) as address:
            for words in ("-c", 2, "--op", "echo", "--size", "100K"), ("-c", 1, "--sweep"):
                done = attempt(*PING, "-W", 10, *words, address)
                self.assertEqual(done.returncode, 1)
                self.assertIn("the likely cause is the MTU", done.stderr)

    def test_a_bond_that_fails_over_costs_what_it_costs_on_linuxs_server(self):
        """The kernel gives the bond's addresses new GID indexes, and rxe goes on using the old."""
        ports = add_bond(self, CLIENT, SERVER)
        with listener(SERVER) as ours:
            for server, port in zip((SERVER, ours), reversed(ports)):
                command = *PING, "-o", "log=debug", "-c", "12", "-i", "500ms", "-W", "60", server
                with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ping:
                    next(line for line in ping.stdout if line.startswith("call 1:"))
                    run("ip", "link", "set", "bond", "type", "bond", "active_slave", port)
                    afterwards = ping.stdout.read()
                self.assertIn("12 calls on verbs, 0 failed", afterwards)
                self.assertEqual(afterwards.count("connected through"), 1, afterwards)

    def test_lost_packets_cost_one_connection(self):
        add_link(self, "wire", CLIENT, SERVER)
        with listener(SERVER) as address:
            # The filter spares the connection manager's datagrams, whose loss would only take time.
            run("tc", "qdisc", "add", "dev", "wire", "root", "handle", "1:", "prio", "priomap", *[0] * 16)
            run("tc", "qdisc", "add", "dev", "wire", "parent", "1:3", "netem", "loss", "5%")
            run("tc", "filter", "add", "dev", "wire", "parent", "1:", "protocol", "ip", "u32",
                "match", "u8", 0, "0xe0", "at", 28, "flowid", "1:3")
            done = attempt(*PING, "--json", "-c", 200, "-i", "1us", "-W", 60, "--depth", 8, "--op", "read",
                           "--size", "8K", "--verify", address)
        report = json.loads(done.stdout)
        self.assertEqual((report["calls"], report["counters"]["reconnects"]), (200, 1))
        self.assertIn("a packet was lost", report["error"])
        self.assertLessEqual(report["errors"], 8)
