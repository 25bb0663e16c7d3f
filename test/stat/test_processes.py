"""Processes that are hard to read, or that must not be."""

import json
import os
import pathlib
import random
import re
import shutil
import signal
import struct
import subprocess
import threading

from programs import BUILD, attempt, run
from records import NFS, nfs3
from servers import wait_for
from subjects import STAT, SUBJECT, WithSubjects, message, read, read_all, read_until, rows

RECORD = 1024
NAME = "/memfd:rpcrdma-stat (deleted)"


def files_of(pid):
    return [each for each in pathlib.Path(f"/proc/{pid}/fd").iterdir() if os.readlink(each) == NAME]


def status(pid, key):
    return re.search(rf"^{key}:\s+(\S+)", pathlib.Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class Lives(WithSubjects):
    def test_a_stopped_process(self):
        server, client = self.pair()
        server.tell("hold")
        client.begin(message(), 3)
        server.tell("await", 3)
        server.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: status(server.pid, "State") == "T", "the stop")
        process = read(server.pid)
        self.assertEqual((process["stopped"], process["counters"]["calls_received"]), (True, 4))
        self.assertEqual(process["connections"][0]["credits_in_use"], 3)
        self.assertIn(f"process {server.pid}, stopped\n", run(STAT))
        self.assertEqual(status(server.pid, "State"), "T")

    def test_reading_wakes_nobody_and_the_figures_take_one_descriptor(self):
        on, off = self.subject().listen(), self.subject().listen("stats=off")
        wait_for(lambda: status(on.pid, "State") == "S", "its sleep")
        before = status(on.pid, "voluntary_ctxt_switches")
        self.assertEqual(list(read_all()), [on.pid])
        self.assertEqual(status(on.pid, "voluntary_ctxt_switches"), before)
        self.assertEqual(status(on.pid, "Threads"), status(off.pid, "Threads"))
        self.assertEqual(len(os.listdir(f"/proc/{on.pid}/fd")), len(os.listdir(f"/proc/{off.pid}/fd")) + 1)

    def test_stats_off(self):
        for subject in self.pair("stats=off", "stats=off"):
            self.assert_fails([subject.pid], "runs with stats=off")
            self.assertEqual(files_of(subject.pid), [])

    def test_one_that_is_missing_does_not_hide_the_others(self):
        server, client = self.pair()
        client.end()
        output = self.assert_fails(["--json", server.pid, client.pid], f"{client.pid}: there is no such process")
        self.assertEqual([each["pid"] for each in json.loads(output)["processes"]], [server.pid])

    def test_a_process_whose_first_thread_has_ended_and_one_that_has_exited(self):
        server, client = self.pair()
        server.tell("move-to-thread")
        client.process.kill()
        wait_for(lambda: status(server.pid, "State") == status(client.pid, "State") == "Z", "two ends")
        self.assertEqual([each["counters"]["calls_received"] for each in read_all().values()], [1])
        self.assert_fails([client.pid], "it has exited")
        (thread,) = set(os.listdir(f"/proc/{server.pid}/task")) - {str(server.pid)}
        self.assert_fails([thread], f"it is a thread of process {server.pid}")

    def test_a_child_has_figures_of_its_own(self):
        server, client = self.pair()
        client.call(message(), 4)
        before = read(client.pid)
        child = client.tell("fork")
        self.assertEqual(set(read_all()), {server.pid, client.pid})
        self.assertEqual(files_of(child), [])
        self.assertNotIn(NAME, pathlib.Path(f"/proc/{child}/maps").read_text())
        client.connect(server).call(message(), 2)
        process = read(child)
        self.assertEqual([each["counters"]["calls_sent"] for each in (process, *process["connections"])], [2, 2])
        self.assertEqual([row["calls"] for row in process["procedures"]], [2])
        client.tell("exit")
        after = read(client.pid)
        self.assertEqual((after["procedures"], after["counters"]["calls_sent"], len(after["connections"])),
                         (before["procedures"], 5, 1))

    def test_a_daemon_that_goes_on_with_what_its_parent_made(self):
        server, client = self.pair()
        client.call(message(), 4)
        daemons = [subject.tell("daemon") for subject in (server, client)]
        for pid in daemons:
            self.addCleanup(os.kill, pid, signal.SIGKILL)
        client.call(message(), 100)
        for pid, name in zip(daemons, ("calls_received", "calls_sent")):
            process = read_until(pid, lambda process: process["connections"] and process["procedures"])
            self.assertEqual(process["connections"][0]["state"], "established")
            self.assertEqual((process["counters"][name], process["procedures"][0]["calls"]), (100, 100))
        self.subject().connect(server)
        self.assertEqual([each["local"] for each in read(daemons[0])["listeners"]], [server.address])

    def test_a_process_that_only_holds_the_file_of_another_is_not_shown(self):
        server = self.subject().listen()
        with files_of(server.pid)[0].open("rb"):
            self.assertEqual(list(read_all()), [server.pid])

    def test_a_program_that_closes_all_descriptors(self):
        server, client = self.pair()
        (other := self.directory() / "other").touch()
        client.tell("close-all", other)
        client.connect(server, count=10).call(message())
        self.assertEqual(read(client.pid)["counters"]["calls_sent"], 11)
        self.assertEqual(other.read_bytes(), b"")

    def test_a_limit_on_the_size_of_files_harms_nothing(self):
        server = self.subject().listen()
        page = max(os.sysconf("SC_PAGESIZE"), 4 * RECORD)
        for limit, text in (0, "leaves no room"), (page, "they need RLIMIT_FSIZE"):
            client = self.subject(["prlimit", f"--fsize={limit}:unlimited"])
            client.connect(server, count=page // RECORD).call(message())
            self.assert_fails([client.pid], text)
            run("prlimit", "--pid", client.pid, "--fsize=unlimited")
            self.assertEqual(read(client.connect(server).pid)["counters"]["calls_sent"], page // RECORD)

    def test_a_process_in_a_container(self):
        server = self.subject(["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]).listen()
        ((pid, process),) = read_all().items()
        self.assertEqual((int(status(pid, "PPid")), process["listeners"][0]["local"]), (server.pid, server.address))

    def test_sums_never_fall_while_connections_come_and_go_and_processes_fork_and_exit(self):
        server = self.subject().listen()
        done = threading.Event()
        sent = []

        def churn():
            while not done.is_set():
                client = self.subject()
                for _ in range(20):
                    client.connect(server, count=3).call(message(), 2)
                    client.tell("fork-briefly")
                    client.tell("close")
                    sent.append(6)
                client.connect(server, count=3).process.kill()

        (worker := threading.Thread(target=churn)).start()
        self.addCleanup(worker.join)
        self.addCleanup(done.set)
        counts = []
        with subprocess.Popen([STAT, "--json", "-i", "0.01", "-c", "200"], stdout=subprocess.PIPE) as tool:
            for line in tool.stdout:
                processes = {each["pid"]: each for each in json.loads(line)["processes"]}
                counts.append(processes[server.pid]["counters"]["calls_received"])
                for process in processes.values():
                    for each in process["connections"]:
                        self.assertLessEqual(each["counters"]["calls_sent"] + each["counters"]["calls_received"], 2)
        self.assertEqual((tool.returncode, len(counts), counts), (0, 200, sorted(counts)))
        self.assertGreater(counts[-1], counts[0])
        done.set()
        worker.join()
        self.assertEqual(read(server.pid)["counters"]["calls_received"], sum(sent))


class Users(WithSubjects):
    """It takes root to become other users, so an ordinary user's sandbox leaves this to the lab."""

    def test_only_the_owner_and_root_may_read(self):
        (home := self.directory()).chmod(0o755)
        for file in STAT, SUBJECT, BUILD / "lib/librpcrdma.so.1":
            shutil.copy(file, home)
        own = self.subject([*as_user(1001), "env", f"LD_LIBRARY_PATH={home}"], home / SUBJECT.name).listen()
        changed = self.subject().listen()
        changed.tell("setuid", 1001)
        self.subject().connect(changed, count=10).call(message())

        def seen_by(uid):
            return [each["pid"] for each in json.loads(run(*as_user(uid), home / STAT.name, "--json"))["processes"]]

        self.assertEqual((seen_by(1001), seen_by(1002)), ([own.pid], []))
        self.assertEqual(read(changed.pid)["counters"]["calls_received"], 10)
        self.assertIn(own.pid, read_all())
        self.assertIn("No process that you may read", run(*as_user(1002), home / STAT.name))
        for uid, subject in (1002, own), (1001, changed):
            done = attempt(*as_user(uid), home / STAT.name, subject.pid)
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertIn("permission denied; run this as its owner, or as root", done.stderr)
        self.assertIn("Permission denied", attempt(*as_user(1002), "cat", files_of(own.pid)[0]).stderr)


class Damage(WithSubjects):
    def setUp(self):
        """The test's own process gets a file, so that it can be anything."""
        server, client = self.pair()
        client.call(message(program=NFS, version=3))
        client.connect(server)
        self.sound = bytearray(files_of(server.pid)[0].read_bytes())
        struct.pack_into("i", self.sound, 20, os.getpid())
        self.server = server
        self.file = self.enterContext(open(os.memfd_create("rpcrdma-stat"), "wb", buffering=0))

    def offer(self, data):
        self.file.truncate(0)
        os.pwrite(self.file.fileno(), data, 0)

    def with_bytes(self, offset, data):
        return self.sound[:offset] + data + self.sound[offset + len(data):]

    def first_connection(self):
        return next(at for at in range(0, len(self.sound), RECORD) if struct.unpack_from("I", self.sound, at)[0] == 3)

    def test_each_kind_of_damage_is_named_and_hides_no_other_process(self):
        self.offer(self.sound)
        self.assertEqual(len(read(os.getpid())["connections"]), 2)
        for data, text in ((self.with_bytes(8, b"x"), "its figures are damaged"),
                           (self.with_bytes(16, b"\x77"), "another version of the library"),
                           (self.with_bytes(self.first_connection(), b"\x77"), "1 of its records are damaged")):
            self.offer(data)
            output = self.assert_fails(["--json"], text)
            self.assertIn(self.server.pid, [each["pid"] for each in json.loads(output)["processes"]])
        self.file.truncate(1 << 50)
        self.assert_fails([], "its figures are damaged")

    def test_a_record_that_is_left_half_changed_counts_but_is_not_listed(self):
        self.offer(self.with_bytes(self.first_connection() + 4, struct.pack("I", 7)))
        process = read(os.getpid())
        self.assertEqual((len(process["connections"]), process["counters"]["calls_received"]), (1, 2))

    def test_any_bytes_give_sound_output(self):
        dice = random.Random(1)
        for turn in range(60):
            data = bytearray(self.sound)
            for _ in range(dice.choice((3, 30, 300))):
                at, size = dice.randrange(24, 6 * RECORD), dice.choice((1, 1, 8, 300))
                data[at:at + size] = dice.choice((dice.randbytes(size), b"\xff" * size, (b'\x1b\n"\\' * size)[:size]))
            self.offer(data[:dice.choice((len(data), len(data), dice.randrange(len(data))))])
            for flags in [], ["--json"]:
                done = attempt(STAT, *flags, os.getpid(), timeout=60)
                self.assertRegex(done.stderr, r"\A(rpcrdma-stat: process \d+: [ -~]+\n)?\Z")
                self.assertEqual(done.returncode, int(bool(done.stderr)))
                self.assertRegex(done.stdout, r"\A[ -~\n]*\Z")
            json.loads(done.stdout)
            if turn % 10 == 0:
                self.metrics(os.getpid())

    def test_a_file_that_shrinks_and_grows_while_it_is_read(self):
        with subprocess.Popen([STAT, "--json", "-i", "0.01", "-c", "50"], stdout=subprocess.DEVNULL,
                              stderr=subprocess.PIPE, text=True) as tool:
            while tool.poll() is None:
                self.offer(self.sound * 100)
            self.assertIn(tool.returncode, (0, 1))
            self.assertRegex(tool.stderr.read(), r"\A(rpcrdma-stat: process \d+: [ -~]+\n)?\Z")

    def test_a_fifo_with_the_name_is_not_opened(self):
        fifo = pathlib.Path(NAME).name.removesuffix(" (deleted)")
        script = (f"import os, sys; os.chroot(sys.argv[1]); os.mkfifo('/{fifo}'); os.open('/{fifo}', os.O_RDWR);"
                  f"os.unlink('/{fifo}'); print(flush=True); input()")
        # Once its mount is detached, the link shows the path within that.
        run("mount", "-t", "tmpfs", "none", root := self.directory())
        with subprocess.Popen(["python3", "-c", script, root], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            run("umount", "--lazy", root)
            self.assertEqual(len(files_of(holder.pid)), 1)
            self.assert_fails([holder.pid], "it has no figures")
            holder.communicate(b"\n")

    def test_nobody_can_shrink_the_file_under_its_process(self):
        with self.assertRaises(PermissionError):
            os.truncate(files_of(self.server.pid)[0], 0)


class Costs(WithSubjects):
    def test_what_a_connection_costs_the_tool(self):
        """docs/rpcrdma-stat.md has the time that this comes to for 10,000."""
        server, client = self.pair(small := "credits=1,inline=1K", small)
        log = self.directory() / "log"

        def cost(flag):
            run("valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null", "--trace-syscalls=yes",
                f"--log-file={log}", STAT, *flag, server.pid)
            text = log.read_text()
            return int(re.search(r"Collected : (\d+)", text)[1]), len(re.findall(r"^SYSCALL\S+ sys_", text, re.M))

        limits = {(): 30_000, ("--json",): 100_000, ("--prometheus",): 15_000}
        few = {flag: cost(flag) for flag in limits}
        client.connect(server, small, count := 500)
        for flag, limit in limits.items():
            instructions, system_calls = ((many - one) / count for one, many in zip(few[flag], cost(flag)))
            print(f"\n{flag}: {instructions:.0f} instructions and {system_calls:.2f} system calls for a connection")
            self.assertTrue(0 < instructions <= limit and system_calls < 0.2)


class Daemons(WithSubjects):
    def test_ganesha_as_a_daemon(self):
        ganesha = self.ganesha().start("fabric=iwarp", foreground=False)
        pid = int((ganesha.home / "pid").read_text())
        self.addCleanup(os.kill, pid, signal.SIGKILL)
        self.connect(self.front(20049).port).results_of(nfs3(0, b""))
        process = read(pid)
        self.assertEqual([each["local"] for each in process["listeners"]], ["[::]:20049"])
        self.assertEqual(rows(process)["served", "nfs", 3, "NULL"]["calls"], 1)

    def test_a_server_under_rpcrdma_run_that_forks_before_its_first_peer(self):
        command = [BUILD / "tools/run/rpcrdma-run", BUILD / "test/tirpc/stock-tool", "serve", "svc_reg", "127.0.0.1"]
        with subprocess.Popen([*command, "daemonize"], stdout=subprocess.DEVNULL, start_new_session=True) as parent:
            self.addCleanup(os.killpg, parent.pid, signal.SIGKILL)
        (process,) = wait_for(read_all, "the daemon to show").values()
        self.assertNotEqual(process["pid"], parent.pid)
        self.assertEqual([each["local"] for each in process["listeners"]], ["127.0.0.1:20049"])
