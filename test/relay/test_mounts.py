"""Linux's NFS client against the module and the gateway. It runs in the lab."""

import contextlib
import json
import os
import pathlib
import re
import select
import signal
import socket
import subprocess
import tempfile
import threading

import records
import subjects
from programs import RPCPING, attempt, run
from servers import MOUNT_PORT, NFS_PORT, Case, Ganesha, wait_for

RXE, SIW = os.environ["LAB_RXE"], os.environ["LAB_SIW"]
RDMA_PORT = 20049
ENTRIES = [f"entry-{i}" for i in range(2000)]
# The fields of an `xprt: rdma` line, as mountstats names them.
XPRT = """port bind_count connect_count connect_time idle_time rpcsends rpcreceives badxids inflightsends
    backlogutil read_segments write_segments reply_segments total_rdma_req total_rdma_rep pullup fixup
    hardway failed_marshal bad_reply""".split()


def setUpModule():
    global WORK, TREE
    run("lab-nfsd", "--no-rdma")  # early, so that its grace period passes
    WORK = pathlib.Path(tempfile.mkdtemp(dir="/run"))
    TREE = WORK / "tree"
    for i in range(20):
        (file := TREE / f"{i % 2}/{i % 3}/file{i}").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.urandom(i**4))
    (TREE / "link").symlink_to("0/0/file6")
    run("tar", "-C", WORK, "-cf", WORK / "tree.tar", "tree")


def statistics(mount):
    return pathlib.Path("/proc/self/mountstats").read_text().split(f" on {mount} ")[1].split("\ndevice ")[0]


def transport(mount):
    return dict(zip(XPRT, map(int, re.search(r"xprt:\s+rdma (.*)", statistics(mount))[1].split())))


def operations(mount):
    """Of each that was used: calls, bytes sent, bytes received and errors."""
    lines = re.findall(r"^\s+([A-Z_]+): ([1-9].*)", statistics(mount).partition("per-op statistics")[2], re.M)
    return {name: [int(numbers.split()[field]) for field in (0, 3, 4, 8)] for name, numbers in lines}


class Mounting(Case):
    @contextlib.contextmanager
    def mounted(self, source, options):
        mount = self.directory()
        run("mount", "-t", "nfs", "-o", f"proto=rdma,hard,retry=0,{options}", source, mount)
        try:
            yield mount
        finally:
            run("umount", "--lazy", mount)


class WithGanesha(Mounting):
    @classmethod
    def setUpClass(cls):
        cls.server = Ganesha(pathlib.Path(tempfile.mkdtemp(dir="/run")), trusted=RXE)
        cls.export = cls.server.home / "open"
        (cls.export / "many").mkdir()
        for name in ENTRIES:
            os.mknod(f"{cls.export}/many/{name}")
        cls.addClassCleanup(cls.server.kill)
        cls.server.start(f"fabric={cls.fabric},log=debug")
        cls.server.logged(re.escape(f"listening on rdma://[::]:20049 ({cls.fabric})"))

    def open_export(self, host, port, version):
        if version == "3":
            options = f"vers=3,port={port},nolock,mountproto=tcp,mountport={MOUNT_PORT}"
            return self.mounted(f"{host}:{self.export}", options)
        return self.mounted(f"{host}:/open", f"vers={version},port={port}")

    def gateway_on(self, host, options=""):
        return self.gateway(f"rdma://{host}:0", f"tcp://127.0.0.1:{NFS_PORT}", f"allow={host},{options}")

    def exercise(self, host, port, version):
        with self.subTest(version), self.open_export(host, port, version) as mount:
            name = f"{port}-{version}"
            here, there = mount / name, self.export / name
            here.mkdir()
            run(
                "fio", "--thread", f"--directory={here}", "--verify=crc32c", "--verify_state_save=0",
                "--size=2000003", "--offset=4099", "--bs_unaligned", "--bsrange=1001-300300",
                "--name=buffered", "--rw=randwrite",
                "--name=direct", "--rw=randwrite", "--direct=1", "--ioengine=libaio", "--iodepth=4",
            )
            for file in "buffered.0.0", "direct.0.0":
                self.assertTrue((here / file).read_bytes() == (there / file).read_bytes())

            run("tar", "-C", here, "-xf", WORK / "tree.tar")
            for tree in here, there:
                run("diff", "-r", "--no-dereference", TREE, tree / "tree")

            self.assertEqual(sorted(os.listdir(mount / "many")), sorted(ENTRIES))

            (here / "mine").symlink_to("m" * 4000)
            (there / "theirs").symlink_to("t" * 4000)  # which the client has not cached
            self.assertEqual((os.readlink(there / "mine"), os.readlink(here / "theirs")), ("m" * 4000, "t" * 4000))

            xprt = transport(mount)
            self.assertTrue(xprt["read_segments"] and xprt["write_segments"] and xprt["reply_segments"], xprt)
            self.assertEqual([xprt[key] for key in ("bad_reply", "badxids", "connect_count")], [0, 0, 1])


class OnRxe(WithGanesha):
    fabric = "verbs"

    def test_through_the_module(self):
        for version in "3", "4.0", "4.1", "4.2":
            self.exercise(RXE, RDMA_PORT, version)

    def test_rpcrdma_stat_agrees_with_mountstats(self):
        pid = self.server.process.pid

        def served(version):
            return {row["procedure"]: [row[key] for key in ("calls", "call_bytes", "reply_bytes", "errors")]
                    for row in subjects.read(pid)["procedures"] if (row["program"], row["version"]) == ("nfs", version)}

        def growth(before, after):
            rows = {name: [new - old for old, new in zip(before.get(name, [0] * 4), row)] for name, row in after.items()}
            return {name: row for name, row in rows.items() if any(row)}

        for version in "3", "4.2":
            with self.subTest(version), self.open_export(RXE, RDMA_PORT, version) as mount:
                def both_ends():
                    """At a moment when no call is in flight, such as the renewal of a lease."""
                    xprt = transport(mount)
                    figures = operations(mount), served(int(version[0])), subjects.read(pid), xprt["rpcsends"]
                    return xprt["rpcsends"] == xprt["rpcreceives"] == transport(mount)["rpcsends"] and figures

                before = wait_for(both_ends, "a quiet moment")
                run("fio", "--thread", f"--filename={mount}/stat-{version}", "--name=mixed", "--rw=randrw", "--size=4M",
                    "--direct=1", "--ioengine=libaio", "--iodepth=4", "--bsrange=512-256K")
                self.assertFalse((mount / "absent").exists())
                *after, process, sends = wait_for(both_ends, "a quiet moment")
                theirs, ours = map(growth, before, after)
                print(f"\nmountstats   {theirs}\nrpcrdma-stat {ours}\n{run(subjects.STAT, pid)}")
                for name in "READ", "WRITE", "LOOKUP":
                    self.assertEqual(ours[name], theirs[name], name)
                # Linux has names of its own for some COMPOUNDs.
                self.assertEqual(*([sum(column) for column in zip(*each.values())] for each in (ours, theirs)))

                def totals_of(process):
                    """The connection also carries NFSACL, for which mountstats has no rows."""
                    kinds = "inline", "read_chunk", "write_chunk", "long_call", "long_reply"
                    return (process["counters"]["calls_received"],
                            sum(process["counters"][f"{kind}_bytes"] for kind in kinds),
                            sum(row["call_bytes"] + row["reply_bytes"] for row in process["procedures"]))

                calls, moved, in_rows = (new - old for old, new in zip(totals_of(before[2]), totals_of(process)))
                self.assertEqual((calls, moved), (sends - before[3], in_rows))
                newest = min(process["connections"], key=lambda each: each["age_seconds"])
                self.assertEqual((newest["fabric"], newest["local"]), ("verbs", f"{RXE}:{RDMA_PORT}"))
                self.assertIn(newest["device"], os.listdir("/sys/class/infiniband"))
                self.assertGreater(process["locked_memory"]["bytes"], 0)

    def test_through_the_gateway(self):
        gateway = self.gateway_on(RXE)
        self.assertIn("(verbs)", gateway.greeting)
        for version in "3", "4.1":
            self.exercise(RXE, gateway.port, version)

    def test_a_read_through_the_module_registers_no_memory(self):
        read, sizes = 6, (64 << 10, 300_000, 1 << 20)
        (self.export / "bulk").write_bytes(data := os.urandom(max(sizes)))
        root = records.mount(self.connect(MOUNT_PORT), self.export)
        file = records.lookup3(self.connect(NFS_PORT), root, b"bulk")
        front = self.front(RDMA_PORT, host=RXE)

        def registrations_for(rounds):
            client = self.connect(front.port)
            for size in sizes * rounds:
                self.assertTrue(client.results_of(records.nfs3(read, file + records.words(0, 0, size))).endswith(data[:size]))
            client.reset()
            counters = self.server.logged(f'counters: ({{.*"write_chunk_bytes":{sum(sizes) * rounds},.*}})')[1]
            return json.loads(counters)["registrations"]

        each = (registrations_for(6) - registrations_for(1)) / (5 * len(sizes))
        print(f"\n{each:.2f} registrations for a READ through the module")
        self.assertLess(each, 0.25)  # the pool drops a block that a pause has left idle

    def test_an_export_for_one_address(self):
        with self.mounted(f"{RXE}:/private", "vers=4.2") as mount:
            (mount / "file").touch()
        for proto in "rdma", f"tcp,port={NFS_PORT}":
            done = attempt("mount", "-t", "nfs", "-o", f"vers=4.2,retry=0,proto={proto}", f"{SIW}:/private", WORK)
            self.assertIn("No such file or directory", done.stderr)

    def test_the_gateway_turns_away_a_peer_outside_allow(self):
        gateway = self.gateway(f"rdma://{RXE}:0", f"tcp://127.0.0.1:{NFS_PORT}")
        self.assertNotEqual(attempt(RPCPING, "-c", 1, "-W", 60, f"{RXE}:{gateway.port}").returncode, 0)
        gateway.logged(f"turned away {RXE}")

    def test_the_server_behind_the_gateway_is_killed_in_mid_copy(self):
        gateway = self.gateway_on(RXE)
        data = os.urandom(8 << 20)

        def calls_in_progress():
            counters = gateway.counters()
            return counters["calls_received"] - counters["replies_sent"]

        with self.open_export(RXE, gateway.port, "3") as mount:
            command = ["dd", f"of={mount}/copy", "bs=1M", "iflag=fullblock", "oflag=dsync", "status=none"]
            dd = subprocess.Popen(command, stdin=subprocess.PIPE)
            dd.stdin.write(data[: len(data) // 2])
            self.server.process.send_signal(signal.SIGSTOP)
            feeder = threading.Thread(target=dd.communicate, args=[data[len(data) // 2 :]], daemon=True)
            feeder.start()
            wait_for(calls_in_progress, "a WRITE")
            self.server.kill()
            self.assertLess((self.export / "copy").stat().st_size, len(data))
            self.server.start("fabric=verbs,log=debug")
            feeder.join(300)
            self.assertEqual(dd.returncode, 0)
            run("dd", f"if={mount}/copy", "iflag=nocache", "count=0")  # forgets its pages
            for copy in self.export, mount:
                self.assertTrue((copy / "copy").read_bytes() == data)
            self.assertGreater(transport(mount)["connect_count"], 1)


class Cutter:
    """Passes TCP on, but cuts the first connection on which the server speaks after `doomed` is gone."""

    def __init__(self, port, doomed):
        self.listener = socket.create_server((SIW, 0))
        self.port = self.listener.getsockname()[1]
        self.cuts = 0
        threading.Thread(target=self.serve, args=(port, doomed), daemon=True).start()

    def serve(self, port, doomed):
        while True:
            with self.listener.accept()[0] as client, socket.create_connection((SIW, port)) as server:
                with contextlib.suppress(ConnectionError):
                    while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                        if source is server and not self.cuts and not doomed.exists():
                            self.cuts += 1
                            break
                        (client if source is server else server).sendall(data)


class FromSiwToTheBuiltInFabric(WithGanesha):
    fabric = "iwarp"

    def test_through_the_module(self):
        self.exercise(SIW, RDMA_PORT, "4.2")

    def test_the_reply_to_a_remove_is_lost(self):
        for name, port in ("module", RDMA_PORT), ("gateway", self.gateway_on(SIW, "fabric=iwarp").port):
            (doomed := self.export / name).touch()
            cutter = Cutter(port, doomed)
            with self.subTest(name), self.open_export(SIW, cutter.port, "3") as mount:
                (mount / name).unlink()
                self.assertEqual((cutter.cuts, transport(mount)["connect_count"]), (1, 2))
                self.assertRegex(statistics(mount), r"REMOVE: 1 2 ")  # one call, sent twice


class WithLinuxBehindTheGateway(Mounting):
    def test_a_conflicting_open_recalls_a_delegation(self):
        gateway = self.gateway(f"rdma://{RXE}:0", "tcp://127.0.0.1", f"allow={RXE}")
        (file := pathlib.Path(os.environ["LAB_EXPORT"]) / "file").write_text("old")

        def is_delegated():
            return re.search(rf"DELEG +ACTIVE .*:{file.stat().st_ino} ", pathlib.Path("/proc/locks").read_text())

        with self.mounted(f"{RXE}:/", f"vers=4.1,port={gateway.port}") as mount:
            wait_for(lambda: (mount / "file").read_text() == "old" and is_delegated(), "a delegation")
            before = gateway.counters()["replies_received"]
            file.write_text("newer")  # waits for the delegation to come back
            wait_for(lambda: gateway.counters()["replies_received"] > before, "the reply to CB_RECALL")
            wait_for(lambda: re.search(r"DELEGRETURN: [1-9]", statistics(mount)), "DELEGRETURN")
            self.assertEqual((mount / "file").read_text(), "newer")
            self.assertEqual(gateway.counters()["dropped_unknown_xid"], 0)
            self.assertEqual(transport(mount)["connect_count"], 1)
