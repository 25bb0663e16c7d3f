"""Listeners follow links, addresses and RDMA devices. It runs in the lab."""

import errno
import os

from listeners import ListenerCase, after
from programs import RPCPING, attempt, run
from servers import wait_for

RXE, SIW = os.environ["LAB_RXE"], os.environ["LAB_SIW"]
FLOATING = "203.0.113.50"


class ListenersOnDevices(ListenerCase):
    def cut(self, *interfaces):
        for interface in interfaces:
            self.addCleanup(self.set_carrier, interface, "on")
            self.set_carrier(interface, "off")

    def set_carrier(self, interface, state):
        run("ip", "link", "set", interface, "carrier", state)
        wait_for(lambda: ("state DOWN" in run("ip", "link", "show", interface)) == (state == "off"), "the link")

    def add_link(self, name, address):
        self.change(f"ip link add {name} up type dummy", undo=f"ip link delete {name}")
        self.add_address(f"{address}/32", name)

    def test_linux_mounts_a_ganesha_that_started_before_its_link(self):
        self.cut("rxe-link", "siw-link")
        ganesha = self.ganesha().start("")
        self.assertEqual(ganesha.module_lines(), ["listening on rdma://[::]:20049 (iwarp)"])
        self.set_carrier("rxe-link", "on")
        ganesha.logged(rf"now listening on {RXE}:20049 \(verbs, rxe0\)")
        (ganesha.home / "open/file").write_text("served")
        mount = self.directory()
        self.change(f"mount -t nfs -o vers=4.2,proto=rdma,retry=0 {RXE}:/open {mount}", undo=f"umount {mount}")
        self.assertEqual((mount / "file").read_text(), "served")

    def test_a_port_that_another_listener_on_a_device_holds_is_an_error(self):
        for first, second in ("", ""), ("", RXE), (RXE, "0.0.0.0"):
            with self.subTest(first=first, second=second):
                port = self.listen(f"{first}:0", "fabric=verbs").port
                done = attempt(RPCPING, "--listen", f"{second}:{port}", "--duration", 1, "-o", "fabric=verbs")
                self.assertNotEqual(done.returncode, 0)
                self.assertIn("Address already in use", done.stdout + done.stderr)

    def test_devices_come_and_go_under_a_wildcard(self):
        self.cut("rxe-link", "siw-link")
        hosts = {"rxe": "203.0.113.1", "siw": "203.0.113.2"}
        for driver, host in hosts.items():
            self.add_link(f"late-{driver}", host)
        listener = self.listen(":0", under=["setpriv", "--bounding-set=-all"])
        self.assertEqual(listener.fabric, "iwarp")
        listener.comes_to_rest()

        for driver, host in hosts.items():
            run("rdma", "link", "add", f"{driver}1", "type", driver, "netdev", f"late-{driver}")
            self.assertEqual(listener.answers(host, "verbs"), f"{driver}1")
            listener.answers("127.0.0.1", "iwarp")
        for driver, host in hosts.items():
            run("rdma", "link", "delete", f"{driver}1", timeout=30)  # waits until the listener lets go
            listener.logged(f"{host} is no longer on {driver}1")
            listener.answers(host, "iwarp")
        listener.comes_to_rest()

    def test_a_wildcard_takes_the_built_in_fabric_when_its_last_device_goes(self):
        self.add_link("only", FLOATING)
        run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "only")
        self.cut("rxe-link", "siw-link")
        listener = self.listen(":0")
        self.assertEqual(listener.fabric, "verbs")
        self.set_carrier("only", "off")
        listener.logged(f"{FLOATING} is on rxe1, whose link is down")
        self.assertNotIn("now listening", listener.log.read_text())
        run("rdma", "link", "delete", "rxe1", timeout=30)
        listener.answers(FLOATING, "iwarp")

    def test_too_little_locked_memory_for_a_late_device_leaves_the_built_in_fabric(self):
        self.allow_absent_addresses()
        listener = self.listen(f"{FLOATING}:0", under=["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-all"])
        self.add_address(f"{FLOATING}/32", "siw-link")
        listener.logged("not even one connection can be locked")
        listener.answers(FLOATING, "iwarp")

    def test_a_floating_address_arrives_and_moves(self):
        self.allow_absent_addresses()
        listeners = [self.listen(f"{FLOATING}:0", f"fabric={fabric}") for fabric in ("auto", "verbs")]
        for driver in "rxe", "siw":
            self.add_address(f"{FLOATING}/32", f"{driver}-link")
            for listener in listeners:
                self.assertEqual(listener.answers(FLOATING, "verbs"), f"{driver}0")
            run("ip", "address", "delete", f"{FLOATING}/32", "dev", f"{driver}-link")

    def test_an_address_moves_to_another_adapter(self):
        self.add_link("second", "203.0.113.1")
        run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "second")
        self.add_address(f"{FLOATING}/32", "rxe-link")
        wait_for(lambda: FLOATING in run(RPCPING, "--devices"), "the device to take the address")
        listener = self.listen(f"{FLOATING}:0")
        self.assertEqual(listener.fabric, "verbs")
        self.add_address(f"{FLOATING}/32", "second")
        run("ip", "address", "delete", f"{FLOATING}/32", "dev", "rxe-link")
        self.assertEqual(listener.answers(FLOATING, "verbs"), "rxe1")

    def test_a_container_without_an_address_on_the_device(self):
        listener = self.listen(":0", under=after(f"ip link set lo up; ip address add {FLOATING} dev lo", "--net"))
        self.assertEqual(listener.fabric, "iwarp")
        listener.answers(FLOATING, "auto", under=["nsenter", "--net", "--target", listener.process.pid])

    def test_a_failed_call_does_not_mean_that_there_is_no_device(self):
        for call, host in ("rdma_bind_addr", ""), ("rdma_listen", RXE):
            under, repair = self.failing(call, errno.ENOMEM)
            listener = self.listen(f"{host}:0", under=under)
            listener.logged("Cannot allocate memory")
            repair()
            self.assertEqual(listener.answers(RXE, "verbs"), "rxe0")

    def test_a_client_does_not_take_a_failed_call_for_no_device(self):
        listener = self.listen(f"{RXE}:0", "fabric=all")
        done = listener.ping(RXE, "auto", under=self.failing("rdma_bind_addr", errno.ENOMEM)[0])
        self.assertEqual(done.returncode, 1)
        self.assertIn("Cannot allocate memory", done.stdout)

    def test_a_hidden_device_is_named(self):
        listener = self.listen(":0", under=after("mount -t tmpfs none /dev/infiniband", "--mount"))
        listener.logged("cannot use the RDMA device .*/dev/infiniband")
        listener.answers(RXE, "iwarp")

    def test_without_netlink_the_devices_are_still_served(self):
        listener = self.listen(":0", under=self.failing("netlink", errno.EAFNOSUPPORT)[0])
        listener.logged("will not be noticed")
        self.assertEqual(listener.answers(RXE, "verbs"), "rxe0")

    def test_verbs_fails_at_once_on_an_address_that_tcp_cannot_bind(self):
        done = attempt(RPCPING, "--listen", f"{FLOATING}:0", "--duration", 1, "-o", "fabric=verbs")
        self.assertEqual(done.returncode, 1)
        self.assertIn("Cannot assign requested address", done.stderr)
