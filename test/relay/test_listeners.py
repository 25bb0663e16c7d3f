"""Listeners on the built-in fabric follow the network. It runs in a sandbox."""

import errno
import pathlib
import socket

from listeners import ListenerCase, after
from programs import RPCPING, attempt

FLOATING = "192.0.2.50"
WITH_A_HIDDEN_DEVICE = after(
    "mount -t tmpfs none /sys/class; mkdir -p /sys/class/infiniband/mlx5_0 /sys/class/misc/rdma_cm; "
    "[ ! -d /dev/infiniband ] || mount -t tmpfs none /dev/infiniband", "--mount")


class Listeners(ListenerCase):
    def name_for(self, *addresses):
        hosts = pathlib.Path("/etc/hosts")
        self.addCleanup(hosts.write_text, hosts.read_text())
        hosts.write_text("".join(f"{address} server.test\n" for address in addresses))
        pathlib.Path("/etc/host.conf").write_text("multi on\n")
        return "server.test"

    def test_an_address_that_tcp_cannot_bind_fails_at_once(self):
        for fabric in "auto", "iwarp", "all":
            done = attempt(RPCPING, "--listen", f"{FLOATING}:0", "--duration", 1, "-o", f"fabric={fabric}")
            self.assertEqual(done.returncode, 1)
            self.assertIn("Cannot assign requested address", done.stderr)

    def test_a_floating_address_is_served_when_it_arrives(self):
        self.allow_absent_addresses()
        listener = self.listen(f"{FLOATING}:0")
        self.add_address(f"{FLOATING}/32", "lo")
        listener.answers(FLOATING, "auto")

    def test_a_further_address_of_a_name_is_served_when_it_arrives(self):
        name = self.name_for("127.0.0.1", FLOATING, "2001:db8::50")
        listener = self.listen(f"{name}:0", under=["setpriv", "--bounding-set=-all"])
        listener.comes_to_rest()
        for host, length in (FLOATING, 32), ("2001:db8::50", 128):
            self.add_address(f"{host}/{length}", "lo")
            listener.logged(rf"now listening on \[?{host}\]?:{listener.port} \(iwarp\)")
            listener.answers(host, "auto")
        listener.answers("127.0.0.1", "auto")
        listener.comes_to_rest()

    def test_a_port_that_is_taken_when_the_address_arrives_is_tried_again(self):
        listener = self.listen(f"{self.name_for('127.0.0.1', FLOATING)}:0")
        with socket.socket() as other:
            other.setsockopt(socket.SOL_IP, 15, 1)  # IP_FREEBIND
            other.bind((FLOATING, listener.port))
            other.listen()
            self.add_address(f"{FLOATING}/32", "lo")
            listener.logged("Address already in use")
            listener.answers("127.0.0.1", "auto")
        listener.answers(FLOATING, "auto")
        self.assertEqual(listener.log.read_text().count("Address already in use"), 1)

    def test_a_passing_failure_at_the_start_is_tried_again(self):
        under, repair = self.failing("listen", errno.ENOMEM)
        listener = self.listen(":0", under=under)
        listener.logged("Cannot allocate memory")
        self.assertTrue(listener.has_timer())
        repair()
        for host in "127.0.0.1", "::1":
            listener.answers(host, "auto")
        listener.comes_to_rest()

    def test_a_hidden_device_is_named(self):
        listener = self.listen(":0", under=WITH_A_HIDDEN_DEVICE)
        listener.logged("cannot use the RDMA device mlx5_0.*/dev/infiniband")
        listener.answers("127.0.0.1", "auto", under=WITH_A_HIDDEN_DEVICE)
        listener.comes_to_rest()
        self.assertEqual(listener.log.read_text().count("mlx5_0"), 1)

        done = attempt(*WITH_A_HIDDEN_DEVICE, RPCPING, "--listen", ":0", "--duration", 1, "-o", "fabric=verbs")
        self.assertEqual(done.returncode, 1)
        self.assertIn("cannot use the RDMA device mlx5_0", done.stderr)

    def test_without_netlink_it_says_so_and_serves_what_is_there(self):
        listener = self.listen(":0", under=self.failing("netlink", errno.EAFNOSUPPORT)[0])
        listener.logged("changes .* will not be noticed.*netlink")
        listener.answers("127.0.0.1", "auto")
        listener.comes_to_rest()

    def test_netlink_is_tried_again_after_a_passing_failure(self):
        under, repair = self.failing("netlink", errno.ENFILE)
        listener = self.listen(f"{self.name_for('127.0.0.1', FLOATING)}:0", under=under)
        repair()
        listener.comes_to_rest()
        self.add_address(f"{FLOATING}/32", "lo")
        listener.answers(FLOATING, "auto")
