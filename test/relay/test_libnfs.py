"""Debian's libnfs programs under rpcrdma-run: against Ganesha, or in the lab against Linux's server."""

import os
import pathlib
import re
import signal
import subprocess

from packets import arriving, classes_on_tcp
from programs import BUILD, attempt, listener, run
from servers import Case, wait_for

RUN = BUILD / "tools/run/rpcrdma-run"
READER = BUILD / "test/relay/stock-libnfs"
MIB = 1 << 20


class Copying(Case):
    def file_of(self, size):
        (path := self.directory() / "source").write_bytes(data := os.urandom(size))
        return path, data

    def moved(self, *command, fabric="iwarp"):
        done = attempt(RUN, "-o", "log=info", *command)
        self.assertEqual(done.returncode, 0, done)
        self.assertRegex(done.stderr, f":20049 on {fabric}.*: connected")
        self.assertNotIn("TCP", done.stderr)

    def copy_both_ways(self, tool, folder, url, size, fabric="iwarp"):
        source, data = self.file_of(size)
        name = f"copy-{size}-{tool[0]}"
        url = url.replace("/copy", f"/{name}")
        self.moved(*tool, source, url, fabric=fabric)
        self.assertTrue((folder / name).read_bytes() == data, "the server has other bytes")
        self.moved(*tool, url, source.with_name("back"), fabric=fabric)
        self.assertTrue(source.with_name("back").read_bytes() == data, "other bytes came back")

    def read_through(self, url, data, event):
        """`event` comes after the first MiB. Returns the log."""
        pipe = subprocess.PIPE
        command = [RUN, "-o", "log=info", READER, "slow", url]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as reader:
            self.addCleanup(reader.kill)
            first = reader.stdout.read(MIB)
            event()
            reader.stdin.close()
            self.assertTrue(first + reader.stdout.read() == data, "other bytes came")
            return reader.stderr.read().decode()


NFS_CP = ["nfs-cp"]
QEMU_IMG = ["qemu-img", "convert", "-f", "raw", "-O", "raw"]


class WithGanesha(Copying):
    def start(self, options="", export="open"):
        self.server = self.ganesha().start(options)
        self.folder = self.server.home / export
        self.url = f"nfs://127.0.0.1{self.folder}/copy"

    def test_copies(self):
        self.start()
        self.copy_both_ways(NFS_CP, self.folder, self.url, 20_000_003)
        self.copy_both_ways(QEMU_IMG, self.folder, self.url, 20 * MIB)
        # libnfs 4.0.0 cannot encode a longer WRITE of version 4.
        version_4 = "nfs://127.0.0.1/open/copy?version=4&nfsport=12049"
        self.copy_both_ways(NFS_CP, self.folder, version_4, 3001)
        source, data = self.file_of(3_000_001)
        (self.folder / "copy").write_bytes(data)
        self.moved("nfs-cp", version_4, source.with_name("back"))
        self.assertTrue(source.with_name("back").read_bytes() == data)

    def test_an_event_loop_and_a_forked_child(self):
        self.start()
        (self.folder / "copy").write_text(text := "some text\n" * 300_000)
        for way, connections in ("epoll", 1), ("fork", 2):
            done = attempt(RUN, "-o", "log=info", READER, way, self.url)
            self.assertTrue(done.stdout == text, done.stderr)
            self.assertEqual(done.stderr.count("on iwarp: connected"), connections)

    def test_the_traffic_class_of_its_socket_is_carried_over(self):
        self.start()
        (self.folder / "copy").write_text("text")
        with arriving("lo") as packets:
            self.moved(READER, "marked", self.url)
        self.assertEqual(classes_on_tcp(packets, 20049), ({104}, {0}))

    def stays_on_tcp(self, words):
        source, data = self.file_of(MIB + 1)
        done = attempt(RUN, "nfs-cp", source, self.url)
        self.assertRegex(done.stderr, f"^rpcrdma: program 100003 falls back to TCP: .*{words}.*\n$")
        self.assertTrue((self.folder / "copy").read_bytes() == data)
        self.assertNotEqual(attempt(RUN, "-o", "fallback=off", "nfs-cat", self.url).returncode, 0)

    def test_a_server_without_rdma(self):
        self.start(None)
        self.stays_on_tcp("refused")

    def test_another_program_has_the_port(self):
        self.start(None)
        with listener("127.0.0.1", port=20049):
            self.stays_on_tcp("does not offer it")

    def test_an_export_for_reserved_ports(self):
        self.start(export="privileged")
        self.stays_on_tcp("`resvport`")

    def test_a_call_over_max_message_fails_and_is_not_resent(self):
        self.start()
        done = attempt(RUN, "-o", "max_message=64K", "nfs-cp", self.file_of(MIB)[0], self.url, timeout=60)
        self.assertNotEqual(done.returncode, 0)
        self.assertEqual(done.stderr.count("`max_message`"), 1)

    def test_a_restart_with_or_without_rdma(self):
        self.start()
        (self.folder / "copy").write_bytes(data := os.urandom(4 * MIB))

        def restart(options):
            self.server.kill()
            self.server.start(options)

        self.assertEqual(self.read_through(self.url, data, lambda: restart("")).count(": connected"), 2)
        os.environ["RPCRDMA_OPTIONS"] = "connect_timeout=500ms"
        self.addCleanup(os.environ.pop, "RPCRDMA_OPTIONS")
        self.assertEqual(self.read_through(self.url, data, lambda: restart(None)).count("falls back to TCP"), 1)

    def test_the_typed_example(self):
        self.start()
        (self.folder / "copy").write_text(text := "some text\n" * 300_000)
        command = BUILD / "docs/examples/nfs3cat", "127.0.0.1", self.folder
        self.assertTrue(run(*command, "copy") == text)
        self.assertEqual(attempt(*command, "absent").stderr, "nfs3cat: LOOKUP has failed\n")


def on_rdma():
    """How many Sends, Reads and Writes Linux's server has counted."""
    return [int(pathlib.Path(f"/proc/sys/sunrpc/svc_rdma/rdma_stat_{name}").read_text())
            for name in ("recv", "read", "write")]


class WithLinux(Copying):
    def setUp(self):
        run("lab-nfsd")
        self.addCleanup(run, "lab-nfsd", "stop")
        self.folder = pathlib.Path(os.environ["LAB_EXPORT"])
        self.url = f"nfs://{os.environ['LAB_RXE']}{self.folder}/copy"

    def test_copies_and_the_typed_example(self):
        for tool in NFS_CP, QEMU_IMG:
            before = on_rdma()
            self.copy_both_ways(tool, self.folder, self.url, 4 * MIB, "verbs")
            self.assertTrue(all(now >= then + 4 for now, then in zip(on_rdma(), before)), (before, on_rdma()))
        (self.folder / "text").write_text(text := "some text\n" * 200_000)
        self.assertTrue(run(BUILD / "docs/examples/nfs3cat", os.environ["LAB_RXE"], self.folder, "text") == text)

    def test_a_copy_outlasts_a_restart(self):
        source, data = self.file_of(24 * MIB)
        with subprocess.Popen([RUN, "-o", "log=info", "nfs-cp", source, self.url], stdout=subprocess.DEVNULL,
                              stderr=subprocess.PIPE, text=True) as copy:
            target = self.folder / "copy"
            wait_for(lambda: target.exists() and target.stat().st_size > 0, "the first WRITE")
            copy.send_signal(signal.SIGSTOP)
            run("lab-nfsd", "stop")
            copy.send_signal(signal.SIGCONT)
            run("lab-nfsd", "start")
            log = copy.communicate(timeout=300)[1]
        connections = len(re.findall("on verbs.*: connected", log))
        self.assertEqual((copy.returncode, connections, "TCP" in log), (0, 2, False), log)
        self.assertTrue(target.read_bytes() == data, "the copy differs")
        target.unlink()
