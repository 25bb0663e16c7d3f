"""Unmodified programs under rpcrdma-run: Debian's, rpcgen's and stock-tool."""

import contextlib
import os
import pathlib
import shutil
import signal
import socket
import threading

from programs import BUILD, attempt, listener, run
from stage import SCRATCH, Case, Server, eventually, listening, prepare

RUN = BUILD / "tools/run/rpcrdma-run"
TOOL, MAIN, DAEMON, HABITS = (BUILD / f"test/tirpc/stock-{name}" for name in ("tool", "main", "daemon", "habits"))
STOCK = 0x20049012
SYSLOG = []
RPCBIND = []


def setUpModule():
    def read(syslog):
        while True:
            SYSLOG.append(syslog.recv(4096).decode())

    threading.Thread(target=read, args=[prepare()], daemon=True).start()
    with open("/etc/passwd", "a") as passwd:
        passwd.write("_rpc:x:990:65534::/run/rpcbind:/usr/sbin/nologin\n")
    pathlib.Path("/run/rpcbind").mkdir()
    RPCBIND.append(Server("rpcbind", "-f"))
    eventually(lambda: attempt("rpcinfo").returncode == 0)


def tearDownModule():
    RPCBIND.pop().stop()


def under(options, *command):
    return (RUN, "-o", options, *command)


def call(way="clnt_create", host="127.0.0.1", how="tcp", action="who"):
    return (TOOL, "call", way, host, how, action)


def netid(*command):
    """That of the transport on which the server got the call."""
    return run(*command).split()[0]


def entries(program=STOCK):
    """rpcbind's, as a port for each netid."""
    rows = [line.split() for line in run("rpcinfo").splitlines()]
    return {
        row[2]: int(row[3].split(".")[-2]) * 256 + int(row[3].split(".")[-1])
        for row in rows if row[0] == str(program)
    }


def processes_of(program):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{pid}/exe", program):
                found.append(int(pid))
    return found


class RunCase(Case):
    def setUp(self):
        super().setUp()
        self.addCleanup(attempt, "rpcinfo", "-d", STOCK, 3)
        self.addCleanup(eventually, lambda: not listening(20049))

    def fails(self, command, *words, status=1):
        done = attempt(*command)
        self.assertEqual(done.returncode, status, done)
        for word in words:
            self.assertIn(word, done.stderr)

    def serve(self, options, *arguments):
        server = self.start(*under(options, TOOL, "serve", *arguments))
        eventually(lambda: "ready" in server.output() or server.process.poll())
        self.assertIn("ready", server.output())
        return server

    def end_later(self, program):
        """For daemons. No process in the sandbox is anyone else's."""
        def end():
            for pid in processes_of(program):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            eventually(lambda: not processes_of(program))
        self.addCleanup(end)
        return end


class Launcher(RunCase):
    def test_the_command_keeps_its_arguments_status_and_environment(self):
        script = 'echo "$1 $RPCRDMA_OPTIONS ${LD_PRELOAD%%:*}"; exit 7'
        done = attempt("env", "RPCRDMA_OPTIONS=port=1", "LD_PRELOAD=libm.so.6",
                       RUN, "-o", "port=2", "-o", "fallback", "sh", "-c", script, "sh", "-o")
        self.assertEqual((done.returncode, done.stdout, done.stderr),
                         (7, "-o port=1,port=2,fallback libm.so.6\n", ""))

    def test_mistakes(self):
        self.fails([RUN], "COMMAND", status=125)
        self.fails([RUN, "-x", "true"], "'x'", status=125)
        self.fails(under("prot=1", "true"), "did you mean 'port'", status=125)
        self.fails([RUN, "no-such-command"], "No such file", status=127)
        self.fails([RUN, "/etc/passwd"], "Permission denied", status=126)
        self.assertIn("fallback=off", run(RUN, "-o", "help"))
        self.assertIn("Usage", run(RUN, "--help"))

    def test_a_program_that_ignores_preloading(self):
        program = shutil.copy("/bin/true", SCRATCH)
        os.chown(program, 990, 0)
        os.chmod(program, 0o4755)
        self.fails([RUN, program], "gains privileges", status=126)
        self.fails(under("fallback", program), "falls back to TCP", status=0)

    def test_installed_under_any_prefix(self):
        root = SCRATCH / "installed"
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", root)
        self.serve("", "svc_create", "tcp")
        for name in ("plain", "with a space"):
            root = root.rename(SCRATCH / name)
            launcher = next(root.rglob("rpcrdma-run"))
            self.assertEqual(netid(launcher, *call()), "rdma")
            maps = run(launcher, "cat", "/proc/self/maps")
            self.assertNotIn(str(BUILD), maps)
            self.assertRegex(maps, f"{root}/.*/librpcrdma.so")
        next(root.rglob("preload.so")).unlink()
        if not pathlib.Path("/", *launcher.relative_to(root).parts).exists():
            self.fails([launcher, "true"], "preload.so is not in", status=125)

    def test_no_library_needs_rpcsec_gss(self):
        for library in ("plugins/preload/preload.so", "plugins/tirpc/librpcrdma-tirpc.so"):
            needed = run("nm", "--dynamic", "--undefined-only", BUILD / library)
            self.assertIn("xdr_callmsg", needed)
            self.assertNotIn("gss", needed)


class Clients(RunCase):
    def test_every_way_of_making_a_handle(self):
        netconfig = pathlib.Path("/etc/netconfig").read_bytes()
        self.serve("", "svc_create", "netpath")
        port, port6 = entries()["tcp"], entries()["tcp6"]
        for way, host, how in (
            ("clnt_create", "localhost", "tcp"),
            ("clnt_create", "::1", "tcp"),
            ("clnt_create", "127.0.0.1", "circuit_v"),
            ("clnt_create", "127.0.0.1", "udp"),
            ("clnt_create_timed", "127.0.0.1", "TCP"),
            ("clnt_create_vers", "127.0.0.1", "tcp"),
            ("clnt_tp_create", "127.0.0.1", "tcp"),
            ("clnt_tp_create", "::1", "tcp6"),
            ("clnt_tli_create", "127.0.0.1", port),
            ("clnt_tli_create", "::1", port6),
            ("clnt_vc_create", "127.0.0.1", port),
            ("connected", "::1", port6),
            ("clnttcp_create", "127.0.0.1", port),
            ("clnttcp_create", "127.0.0.1", 0),
        ):
            with self.subTest(way=way, host=host, how=how):
                stock = run(*call(way, host, how))
                self.assertRegex(stock, "^udp" if how == "udp" else "^tcp")
                moved = run(RUN, *call(way, host, how))
                if host == "localhost":
                    moved = moved.replace("rdma6", "rdma")
                self.assertEqual(moved, stock.replace("tcp", "rdma"))
        self.assertEqual(pathlib.Path("/etc/netconfig").read_bytes(), netconfig)

    def test_a_socket_lends_its_address(self):
        server = self.serve("log=info", "svc_create", "tcp")
        self.assertEqual(netid(RUN, *call("bound", how=9)), "rdma")
        self.assertRegex(server.output(), r"127\.0\.0\.5:\d+ on iwarp: connected")

    def test_errors_are_those_of_tcp(self):
        self.serve("", "svc_create", "tcp")
        for command in (call("too_new"), call(host="no..such..host")):
            stock = attempt(*command)
            self.assertEqual(stock.returncode, 1)
            self.fails([RUN, *command], stock.stderr)

    def test_the_nettypes_rdma_and_rdma6(self):
        self.serve("", "svc_create", "rdma", "rdma6")
        self.assertEqual(entries(), {})
        self.assertEqual(netid(RUN, *call(host="localhost", how="rdma")), "rdma")
        self.assertEqual(netid(RUN, *call("clnt_create_vers", "::1", "rdma6")), "rdma6")
        self.fails([RUN, *call(how="rdma6")], "no IPv6 address", "Unknown host")
        self.fails(under("fallback,port=1", *call(how="rdma")), "cannot use RDMA")

    def test_programs(self):
        self.serve("programs=mountd", "svc_create", "tcp")
        self.assertEqual(listening(20049), [])
        self.assertEqual(netid(*under("programs=mountd+nfs", *call())), "tcp")
        self.serve(f"programs={STOCK}", "svc_create", "tcp")
        self.assertEqual(netid(*under(f"programs=mountd+{STOCK:#x}", *call())), "rdma")

    def test_falling_back_is_asked_for_and_logged(self):
        server = self.start(TOOL, "serve", "svc_create", "tcp")
        eventually(lambda: "ready" in server.output())
        for command in (call(), call("clnttcp_create", how=0), call("clnt_create_vers")):
            self.fails([RUN, *command], "cannot use RDMA", "Connection refused")
            done = attempt(*under("fallback", *command))
            self.assertRegex(done.stdout, "^tcp ")
            self.assertEqual(done.stderr.count("falls back to TCP: cannot connect"), 1)

    def test_a_server_says_where_it_listens_unless_the_client_has_a_port(self):
        self.serve("port=20050", "svc_create", "tcp")
        for options in "", "fallback", "fallback,port=20050":
            self.assertEqual(netid(*under(options, *call())), "rdma")
        self.fails(under("port=20049", *call()), "cannot use RDMA", "Connection refused")

    def test_bad_options_in_the_environment(self):
        self.serve("", "svc_create", "tcp")
        preload = f"LD_PRELOAD={BUILD}/plugins/preload/preload.so"
        self.fails(["env", preload, "RPCRDMA_OPTIONS=prot=1", *call()], "did you mean 'port'")

    def test_a_reply_over_reply_size(self):
        self.serve("", "svc_create", "tcp")
        self.fails(under("reply_size=5K,extensions=off", *call(action="long_reply")), "`reply_size`", "Unable to receive")
        self.assertEqual(run(*call(action="count")), "1\n")
        self.assertEqual(run(RUN, *call(action="long_reply")), "8000\n")

    def test_one_way_calls_leave_before_exit(self):
        self.serve("credits=2", "svc_create", "tcp")
        run(RUN, *call(action="one_way"))
        self.assertEqual(run(*call(action="count")), "200\n")

    def test_a_client_that_daemonizes(self):
        server = self.serve("", "svc_create", "tcp")
        self.assertEqual(run(RUN, *call(action="daemonize")), f"rdma {server.process.pid}\n" * 2)


class Servers(RunCase):
    def test_the_main_of_rpcgen(self):
        server = self.start(RUN, MAIN)
        eventually(lambda: "tcp" in entries())
        self.assertEqual(netid(RUN, *call()), "rdma")
        self.assertEqual(netid(*call()), "tcp")
        self.assertEqual(netid(*call(how="udp")), "udp")
        self.assertEqual(entries().keys(), {"tcp", "udp"})
        self.assertEqual(server.output(), "")

    def test_the_daemon_of_rpcgen(self):
        self.end_later(DAEMON)
        run(RUN, DAEMON, input="")
        eventually(lambda: "tcp" in entries())
        self.assertEqual(netid(RUN, *call()), "rdma")
        # The second has closed its standard error by the time it finds the port taken.
        run(*under("port=20049", DAEMON), input="")
        eventually(lambda: any("Address already in use" in line for line in SYSLOG))

    def test_no_wider_than_the_program(self):
        for options, arguments, expected in (
            ("", ["svc_reg", "127.0.0.2"], ["127.0.0.2"]),
            ("", ["svc_reg", "127.0.0.2", "::1", "127.0.0.2"], ["127.0.0.2", "[::1]"]),
            ("", ["svc_reg", "127.0.0.2", "0.0.0.0", "127.0.0.3"], ["0.0.0.0"]),
            ("", ["svc_reg", "::"], ["[::]"]),
            ("", ["svc_reg", "::,dual"], ["0.0.0.0", "[::]"]),
            ("", ["svc_tp_create", "tcp"], ["0.0.0.0"]),
            ("", ["svc_create", "udp"], []),
            ("bind=127.0.0.3", ["svc_create", "tcp"], ["127.0.0.3"]),
            ("bind=127.0.0.3", ["svc_reg", "127.0.0.2"], ["127.0.0.2"]),
            ("bind=127.0.0.3", ["svc_reg", "0.0.0.0,lo"], ["127.0.0.3%lo"]),
            ("", ["svc_reg", "0.0.0.0,lo"], ["0.0.0.0%lo"]),
        ):
            with self.subTest(options=options, arguments=arguments):
                server = self.serve(options, *arguments)
                found = listening(20049)
                server.process.kill()
                server.process.wait()
                self.assertEqual(found, expected)

    def test_a_port_that_is_taken(self):
        with socket.create_server(("0.0.0.0", 20049)):
            for arguments in (["svc_create", "tcp"], ["svc_tp_create", "tcp"], ["svc_reg", "0.0.0.0"]):
                self.fails(under("port=20049,fallback=off", TOOL, "serve", *arguments), "cannot use RDMA", "already in use")
                self.assertEqual(entries(), {})
            server = self.serve("port=20049", "svc_tp_create", "tcp")
            self.assertIn("falls back to TCP", server.output())
            self.assertEqual(netid(*call()), "tcp")
            self.assertEqual(self.serve("", "svc_tp_create", "tcp").output(), "ready\n")
            self.assertEqual(netid(RUN, *call()), "rdma")

    def test_rpc_reg(self):
        self.addCleanup(attempt, "rpcinfo", "-d", STOCK + 1, 1)
        server = self.start(*under("log=info", HABITS, "serve", "127.0.0.1", 0, "rpc_reg"))
        eventually(lambda: "ready" in server.output())
        self.assertEqual(run(RUN, HABITS, "call", "127.0.0.1", 0, "none"), "simple\nsimple, simple\n")
        self.assertIn("on iwarp: connected", server.output())

    def test_one_of_several_workers_serves_rdma(self):
        self.end_later(TOOL)
        server = self.serve("", "svc_tp_create", "tcp", "workers")
        eventually(lambda: server.output().count("ready") == 3)
        answers = set()
        for _ in range(8):
            self.assertEqual(netid(*call()), "tcp")
            answers.add(run(RUN, *call()))
        self.assertEqual(len(answers), 1)
        self.assertRegex(answers.pop(), "^rdma ")

    def test_a_child_replies_while_its_parent_waits_for_it(self):
        self.serve("", "svc_create", "tcp")
        run(*call(action="fork"))
        run(RUN, *call(action="fork"))


class Rpcbind(RunCase):
    def test_register_and_look_up(self):
        self.serve("rpcbind,port=0", "svc_create", "tcp")
        self.assertEqual(entries().keys(), {"tcp", "tcp6", "rdma", "rdma6"})
        self.assertEqual(listening(entries()["rdma"]), ["0.0.0.0"])
        self.assertEqual(netid(*under("rpcbind", *call())), "rdma")
        self.assertEqual(netid(*under("rpcbind", *call("clnt_create_vers", "::1"))), "rdma6")

    def test_a_program_without_an_entry(self):
        self.serve("", "svc_create", "tcp")
        self.fails(under("rpcbind", *call()), "no RDMA entry", "Program not registered")
        self.assertEqual(netid(*under("rpcbind,fallback", *call())), "tcp")

    def test_the_entry_goes_with_the_server(self):
        for way in ("exit", signal.SIGTERM, signal.SIGINT):
            with self.subTest(way):
                server = self.start("env", "--default-signal", *under("rpcbind", MAIN))
                eventually(lambda: entries().get("rdma") == 20049)
                if way == "exit":
                    run(*under("rpcbind", *call(action="leave")))
                else:
                    self.assertEqual(netid(*under("rpcbind", *call())), "rdma")
                    server.process.send_signal(way)
                self.assertEqual(server.process.wait(), 0 if way == "exit" else -way)
                self.assertNotIn("rdma", entries())
        self.serve("rpcbind", "svc_tp_create", "tcp", "unregister")
        self.assertEqual(entries(), {})

    def test_the_entry_stays_when_a_parent_exits(self):
        end = self.end_later(TOOL)
        server = self.serve("rpcbind", "svc_tp_create", "tcp", "daemonize")
        self.assertEqual(server.process.wait(), 0)
        self.assertEqual(netid(*under("rpcbind", *call())), "rdma")
        end()
        self.assertNotIn("rdma", entries())

    def test_programs_that_are_ported(self):
        self.assertIn("All tests passed", run(BUILD / "test/tirpc/tirpc-tests", "[rpcbind]"))


def mountd(*flags):
    state = pathlib.Path("/var/lib/nfs")
    state.mkdir(exist_ok=True)
    (state / "rmtab").touch()
    (state / "etab").write_text("/run/stage\t127.0.0.0/8(ro,no_subtree_check)\n")
    return ("rpc.mountd", *flags)


def make_nis_domain(lines):
    """The domain `test`, with the map `big`."""
    # The checkout may lie under /var.
    run("mount", "--rbind", "--mkdir", "/var", "/run/var")
    run("mount", "-t", "tmpfs", "var", "/var")
    for name in set(os.listdir("/run/var")) - {"yp", "run"}:
        os.symlink(f"/run/var/{name}", f"/var/{name}")
    for folder in "/var/yp/test", "/var/yp/binding":
        pathlib.Path(folder).mkdir(parents=True)
    pathlib.Path("/var/run").symlink_to("/run")
    pathlib.Path("/var/yp/nicknames").touch()
    pathlib.Path("/etc/yp.conf").write_text("domain test server 127.0.0.1\n")
    pathlib.Path("/etc/ypserv.conf").write_text("")
    pathlib.Path("/etc/ypserv.securenets").write_text("255.0.0.0 127.0.0.0\n")
    run("/usr/lib/yp/makedbm", "-m", "localhost", "-", "/var/yp/test/big", input="\n".join(lines) + "\n")


class Debian(RunCase):
    def test_rpcinfo(self):
        # This server is on RDMA alone, and rpcbind does not know it.
        with listener("127.0.0.1", port=20049):
            for arguments in (["-T", "tcp", "127.0.0.1"], ["-a", "127.0.0.1.0.9", "-T", "tcp"]):
                self.assertNotEqual(attempt("rpcinfo", *arguments, 100003, 3).returncode, 0)
                self.assertIn("ready and waiting", run(RUN, "rpcinfo", *arguments, 100003, 3))

    def test_rpcinfo_finds_the_versions_and_reaches_rpcbind(self):
        self.serve("", "svc_create", "tcp")
        for arguments, moves in ((["-T", "tcp", "127.0.0.1", STOCK], True),
                                 (["-t", "127.0.0.1", STOCK], True),
                                 (["-T", "tcp", "127.0.0.1", 100000], False),
                                 (["-p", "127.0.0.1"], False)):
            with self.subTest(arguments):
                done = attempt(*under("log=info", "rpcinfo", *arguments))
                self.assertEqual(done.stdout, run("rpcinfo", *arguments))
                self.assertEqual("20049 on iwarp: connected" in done.stderr, moves)

    def test_falling_back_from_another_programs_port(self):
        self.start(*under("programs=mountd", *mountd("-F")))
        self.serve("programs=mountd", "svc_create", "tcp")
        eventually(lambda: listening(20049))
        self.fails([RUN, *call()], "Program unavailable")
        done = attempt(*under("fallback", *call()))
        self.assertRegex(done.stdout, "^tcp ")
        self.assertIn("does not offer it", done.stderr)

    def test_nis_beside_mountd(self):
        lines = [f"key{number} value of {number}" for number in range(50_000)]
        make_nis_domain(lines)
        self.addCleanup(run, "umount", "--lazy", "/var")
        self.start(RUN, *mountd("-F"))
        eventually(lambda: listening(20049))
        server = self.start(*under("log=info", "ypserv", "--foreground"))
        eventually(lambda: "tcp" in entries(100004))
        self.start("unshare", "--uts", "sh", "-c", "domainname test && exec ypbind -foreground")
        eventually(lambda: attempt("ypmatch", "-d", "test", "key1", "big").returncode == 0)
        self.assertNotIn("connected", server.output())

        done = attempt(*under("log=info", "ypmatch", "-d", "test", "key0", "key49999", "big"))
        self.assertEqual(done.stdout, "value of 0\nvalue of 49999\n")
        self.assertIn("on iwarp: connected", done.stderr)
        self.fails([RUN, "ypmatch", "-d", "test", "absent", "big"], "No such key")
        done = attempt(*under("log=info", "ypcat", "-d", "test", "-k", "big"))
        self.assertEqual(sorted(done.stdout.splitlines()), sorted(lines))
        self.assertIn("on iwarp: connected", done.stderr)
        done = attempt(*under("log=info", "showmount", "-e", "127.0.0.1"))
        self.assertIn("/run/stage", done.stdout)
        self.assertIn("20049 on iwarp: connected", done.stderr)

    def test_showmount_against_mountd(self):
        end = self.end_later(shutil.which("rpc.mountd"))
        for flags in (["-F"], [], ["--num-threads", 3]):
            with self.subTest(flags):
                server = self.start("setsid", RUN, *mountd(*flags))
                if "-F" in flags:
                    eventually(lambda: run("rpcinfo").count("mountd") == 12)
                else:
                    self.assertEqual(server.process.wait(), 0)
                stock = run("showmount", "-e", "127.0.0.1")
                self.assertIn("/run/stage 127.0.0.0/8", stock)
                # Now only RDMA leads there.
                for version in (1, 2, 3):
                    run("rpcinfo", "-d", 100005, version)
                self.assertNotEqual(attempt("showmount", "-e", "127.0.0.1").returncode, 0)
                self.assertEqual(run(RUN, "showmount", "-e", "127.0.0.1"), stock)
                self.assertEqual(run(RUN, "showmount", "-e", "::1"), stock.replace("127.0.0.1", "::1"))
                end()
