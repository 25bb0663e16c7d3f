"""The gateway as a service: its allow file, what it tells systemd, and the units."""

import os
import pathlib
import re
import shutil
import signal
import socket

from programs import BUILD, RPCPING, attempt, run
from rdma_client import OPTIONS
from records import PATIENCE, call, reply
from servers import GATEWAY, Chain, Gateway, add_addresses, wait_for

ONE, OTHER, THIRD = "192.0.2.1", "192.0.2.2", "192.0.2.3"


def setUpModule():
    add_addresses(ONE, OTHER, THIRD)


class AllowFileOnRdma(Chain):
    def setUp(self):
        self.back_only()
        self.file = self.directory() / "allow"

    def addresses(self):
        return ["--listen", "rdma://0.0.0.0:0", "--to", self.to]

    def client(self, source):
        return self.connect_rdma(self.guard.port, source)

    def start(self, contents):
        self.file.write_bytes(contents.encode())
        _, listen, _, to = self.addresses()
        options = f"{OPTIONS},insecure,threads=3,drain_timeout=0"
        self.guard = Gateway(self.directory() / "log", listen, to, options, {}, flags=["--allow-file", self.file])
        self.addCleanup(self.guard.stop)

    def reload(self, contents=None):
        """What the gateway says to it."""
        def said():
            return re.findall("^rpcrdma-gateway: (.*)\n", self.guard.log.read_text(), re.MULTILINE)

        if contents is not None:
            self.file.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        before = len(said())
        self.guard.process.send_signal(signal.SIGHUP)
        return wait_for(lambda: said()[before:], "an answer to SIGHUP")[0].replace(str(self.file), "FILE")

    def assert_served(self, client, server=None):
        client.send(message := call())
        server = server or self.accept()
        self.assertEqual(server.receive(), message)
        server.send(reply(message))
        self.assertEqual(client.receive(), reply(message))
        return client, server

    def assert_refused(self, source):
        with self.assertRaises(ConnectionError):
            self.client(source).results_of(call())

    def test_a_new_list_admits_new_peers_and_disconnects_those_that_it_leaves_out(self):
        self.start(f"{ONE}\n{OTHER}\n")
        staying = [self.assert_served(self.client(ONE)) for _ in range(3)]
        leaving = [self.assert_served(self.client(OTHER)) for _ in range(3)]  # on each of the threads
        self.assert_refused(THIRD)
        self.assertEqual(self.reload(f"{ONE}\n{THIRD}/32\n"), "admitting 2 networks from FILE")
        for client, _ in leaving:
            self.assertTrue(client.ends())
        self.guard.logged(f"{OTHER}.*outside the new `allow`")
        for pair in staying:
            self.assert_served(*pair)
        self.assert_served(self.client(THIRD))
        self.assert_refused(OTHER)

    def test_an_empty_file_admits_nobody_and_any_everybody(self):
        self.start(f"# {ONE}\n")
        for source in ONE, "127.0.0.1":
            self.assert_refused(source)
        self.reload("Any")
        client, _ = self.assert_served(self.client(ONE))
        self.assertEqual(self.reload(""), "FILE lists no network, so nobody is admitted")
        self.assertTrue(client.ends())

    def test_the_file_as_people_save_it(self):
        self.start("")
        for contents in (
            f"{ONE}\n{THIRD}",
            f"# clients\r\n\r\n{ONE}/32\r\n#{OTHER}\r\n{THIRD}\r\n\r\n",
            f"\ufeff{ONE}  # büro + {OTHER}\n \t\n\t{THIRD} \n",
            f"# clients\r{ONE}\r{THIRD}\r",
            f"{ONE} + ::FFFF:{THIRD}\n",
        ):
            with self.subTest(contents):
                self.reload("")
                self.assertEqual(self.reload(contents), "admitting 2 networks from FILE")
                for source in ONE, THIRD:
                    self.assert_served(self.client(source))
                self.assert_refused(OTHER)

    def test_a_file_that_is_not_understood_leaves_the_old_list(self):
        self.start(ONE)
        pair = self.assert_served(self.client(ONE))
        for contents, why in (
            (f"{OTHER}\r\n\r\n# next\r\n192.0.2.0/33\r\n", "FILE, line 4: '192.0.2.0/33' is not a network"),
            (f"{OTHER} 255.255.255.0", f"FILE, line 1: '{OTHER} 255.255.255.0' is not a network"),
            (f"{OTHER}\nhost\x1b[0m", r"FILE, line 2: 'host\x1b[0m' is not a network"),
            (OTHER.encode("utf-16"), "FILE, line 1: it has a NUL byte; save the file as UTF-8"),
            (f"{OTHER}\n" * 4097, "FILE, line 4097: a file may list 4096 networks at most"),
            (OTHER + " " * (1 << 20), "cannot read FILE: it is larger than 1 MiB"),
        ):
            with self.subTest(why):
                self.assertRegex(self.reload(contents), f"^{re.escape(why)}.*; the old list stays in force$")
        self.file.unlink()
        self.assertIn("cannot read FILE: No such file", self.reload())
        os.mkfifo(self.file)
        self.assertIn("cannot read FILE: it is not a regular file", self.reload())
        self.assert_served(*pair)
        self.assert_served(self.client(ONE))
        self.assert_refused(OTHER)

    def test_mistakes_at_the_start(self):
        self.file.write_text(f"{ONE}\nclient\n")
        for flags, status, text in (
            (["--allow-file", self.file], 2, f"{self.file}, line 2: 'client' is not a network"),
            (["--allow-file", f"{self.file}.absent"], 1, "No such file"),
            (["--allow-file", self.file, "-o", "allow=any"], 2, "either --allow-file or the option `allow`"),
        ):
            done = attempt(GATEWAY, *self.addresses(), *flags, timeout=60)
            self.assertEqual((done.returncode, done.stdout), (status, ""))
            self.assertIn(text, done.stderr)


class AllowFileOnTcp(AllowFileOnRdma):
    def addresses(self):
        return ["--listen", "tcp://0.0.0.0:0", "--to", f"rdma://127.0.0.1:{self.back.port}"]

    def client(self, source):
        return self.connect(self.guard.port, source=(source, 0))


class Systemd(Chain):
    def test_the_version_is_that_of_the_other_tools(self):
        self.assertEqual(run(GATEWAY, "--version"), run(RPCPING, "--version").replace("rdma_rpcping", GATEWAY.name))

    def test_it_survives_sighup_without_a_file(self):
        self.chain()
        client, server = self.pair(call())
        for gateway in self.near, self.back:
            gateway.process.send_signal(signal.SIGHUP)
            gateway.logged("SIGHUP changes nothing")
        client.send(message := call())
        self.assertEqual(server.receive(), message)

    def test_it_says_when_it_is_ready_and_when_it_stops(self):
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(path := str(self.directory() / "notify"))
        manager.settimeout(PATIENCE)
        self.back_only(NOTIFY_SOCKET=path)
        self.assertEqual(manager.recv(4096).decode(), f"READY=1\nSTATUS={self.back.greeting.strip()}")

        taken = ["--listen", f"rdma://:{self.back.port}", "--to", self.to]
        self.assertEqual(attempt("env", f"NOTIFY_SOCKET={path}", GATEWAY, *taken, timeout=60).returncode, 1)
        self.back.process.terminate()
        self.assertEqual(manager.recv(4096), b"STOPPING=1")  # and nothing from the one that failed
        self.back.process.wait(PATIENCE)

    def test_the_units_pass_systemd_analyze_and_start_after_the_network(self):
        units = pathlib.Path("/run/systemd/system")
        (drop_ins := units / "nfs-ganesha.service.d").mkdir(parents=True)
        self.addCleanup(shutil.rmtree, units)
        shutil.copy(BUILD / "plugins/ganesha/nfs-ganesha-rdma.conf", drop_ins)
        unit = (BUILD / "tools/gateway/rpcrdma-gateway.service").read_text()
        (units / "rpcrdma-gateway.service").write_text(re.sub(r"(?<=ExecStart=)\S+", str(GATEWAY), unit))
        for name in "rpcrdma-gateway.service", "nfs-ganesha.service":
            with self.subTest(name):
                verify = ["systemd-analyze", "verify", "--man=no", name]
                done = attempt(*verify)
                self.assertEqual((done.returncode, done.stdout + done.stderr), (0, ""))
                dump = attempt("env", "SYSTEMD_LOG_LEVEL=debug", *verify).stdout
                for relation in "Wants", "After":
                    self.assertIn(f"{relation}: network-online.target", dump)
