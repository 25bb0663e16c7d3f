"""Starts the gateway and Ganesha, for a test that runs in a sandbox or in the lab."""

import functools
import json
import mmap
import os
import pathlib
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import unittest
import weakref

from programs import BUILD, run
from rdma_client import RdmaClient
from records import PATIENCE, Peer, reply

GATEWAY = BUILD / "tools/gateway/rpcrdma-gateway"
MODULE = BUILD / "plugins/ganesha/ganesha.so"
ALTERED_NTIRPC = BUILD / "test/relay/altered-ntirpc.so"
# The prefix of another Ganesha than the sandbox's.
OTHER_GANESHA = os.environ.get("RPCRDMA_TEST_GANESHA")
GANESHA = f"{OTHER_GANESHA}/bin/ganesha.nfsd" if OTHER_GANESHA else "ganesha.nfsd"
NFS_PORT, MOUNT_PORT = 12049, 12048

assert os.path.isdir("/run/sandbox") or os.path.isdir("/run/lab"), "run this under tools/sandbox or tools/lab"


def wait_for(condition, what, seconds=2 * PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return result


def add_addresses(*addresses):
    for address in addresses:
        run("ip", "address", "replace", address, "dev", "lo")


@functools.cache
def ganesha_version():
    return int(re.search(r"Release = V(\d+)", run(GANESHA, "-v"))[1])


@functools.cache
def exportable_directory():
    """Ganesha 6 exports no tmpfs, and a guest has no disk. An overlay has file handles too."""
    top = pathlib.Path(tempfile.mkdtemp(dir="/run"))
    lower, upper, work, merged = (tempfile.mkdtemp(dir=top) for _ in range(4))
    options = f"lowerdir={lower},upperdir={upper},workdir={work},index=on,nfs_export=on"
    run("mount", "-t", "overlay", "-o", options, "exports", merged)
    return merged


def resident_mib(pid):
    """The most that it has ever been."""
    return int(re.search(r"VmHWM:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Logger:
    """A process whose log is in the file `log`."""

    def logged(self, pattern):
        return wait_for(lambda: re.search(pattern, self.log.read_text()), f"{pattern!r} in {self.log}")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def is_asleep(self):
        threads = pathlib.Path(f"/proc/{self.process.pid}/task").glob("*/stat")
        return all(thread.read_text().rpartition(")")[2].split()[0] == "S" for thread in threads)

    def cpu_ticks(self):
        fields = pathlib.Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])


class Gateway(Logger):
    def __init__(self, log, listen, to, options, env, under=(), flags=()):
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [*under, GATEWAY, "--listen", listen, "--to", to, "-o", options, *flags],
                stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | env,
            )
        self.greeting = self.process.stdout.readline()
        assert self.greeting.startswith("listening on "), log.read_text()
        self.port = int(re.search(r":(\d+)( |$)", self.greeting)[1])

    def totals(self):
        self.process.send_signal(signal.SIGUSR1)
        return json.loads(self.process.stdout.readline())

    def counters(self):
        return self.totals()["counters"]

    def stop(self):
        self.process.terminate()
        self.process.stdout.close()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()


class Ganesha(Logger):
    """Exports `open` to all, `private` to one address, and `privileged` to ports below 1024."""

    def __init__(self, home, trusted, core=""):
        if ganesha_version() >= 6:
            home = pathlib.Path(tempfile.mkdtemp(dir=exportable_directory()))
            weakref.finalize(self, shutil.rmtree, home)
            core += " Allow_Set_Io_Flusher_Fail = true;"  # which takes CAP_SYS_RESOURCE
        self.home = home
        self.log = home / "log"
        self.process = None
        if OTHER_GANESHA:
            core += f' Plugins_Dir = "{OTHER_GANESHA}/lib/ganesha";'
        rules = {
            "open": "Access_Type = RW;",
            "private": f"Access_Type = None; CLIENT {{ Clients = {trusted}; Access_Type = RW; }}",
            "privileged": "Access_Type = RW; PrivilegedPort = true;",
        }
        config = f"""
            NFS_CORE_PARAM {{ NFS_Port = {NFS_PORT}; MNT_Port = {MOUNT_PORT}; Enable_NLM = false;
                              Enable_RQUOTA = false; Enable_UDP = false; {core} }}
            NFSv4 {{ Graceless = true; RecoveryRoot = "{home}"; Only_Numeric_Owners = true; }}
            NFS_KRB5 {{ Active_krb5 = false; }}
        """
        for number, (name, rule) in enumerate(rules.items(), 1):
            (home / name).mkdir()
            config += f"""
                EXPORT {{ Export_Id = {number}; Path = "{home / name}"; Pseudo = /{name}; Protocols = 3, 4;
                          Squash = None; SecType = sys; FSAL {{ Name = VFS; }} {rule} }}
            """
        (home / "config").write_text(config)

    def launch(self, options=None, module=MODULE, foreground=True, under=(), environment={}):
        """With the module, unless `options` is None."""
        if not os.path.exists("/run/rpcbind.sock"):
            pathlib.Path("/run/rpcbind").mkdir(exist_ok=True)
            with open("/etc/passwd", "a") as users:
                users.write("_rpc:x:990:65534::/run/rpcbind:/usr/sbin/nologin\n")
            run("rpcbind")
        if not os.path.lexists("/etc/mtab"):  # as in a chroot
            os.symlink("/proc/self/mounts", "/etc/mtab")
        self.log.write_text("")
        env = {} if options is None else {"LD_PRELOAD": str(module), "RPCRDMA_OPTIONS": options}
        command = [*under, GANESHA, "-f", self.home / "config", "-L", self.log, "-p", self.home / "pid"]
        # Through a shell, as in Debian's unit: the module is loaded into that too.
        self.process = subprocess.Popen(
            ["bash", "-c", 'exec "$@"', "-", *command, *(["-F"] if foreground else [])],
            env=os.environ | env | environment,
        )

    def start(self, options=None, **how):
        self.launch(options, **how)
        ready = "NFS SERVER INITIALIZED" if options is None else "rpcrdma: (listening|serving TCP only)"
        assert "FATAL" not in self.logged(f"FATAL|{ready}")[0], self.log.read_text()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def module_lines(self):
        """But for the one that names the route."""
        return re.findall("rpcrdma: (?!NFS calls take)(.*)", self.log.read_text())


class Case(unittest.TestCase):
    """Ends what a test has started."""

    def directory(self):
        return pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir="/run")))

    def shared_file(self):
        """A mapping, and the environment in which a preloaded library finds it (shared_file.hpp)."""
        (path := self.directory() / "shared").write_bytes(bytes(mmap.PAGESIZE))
        with path.open("r+b") as file:
            return mmap.mmap(file.fileno(), 0), {"RPCRDMA_TEST_SHARED": str(path)}

    def gateway(self, listen, to, options="", under=(), **env):
        gateway = Gateway(self.directory() / "log", listen, to, options, env, under)
        self.addCleanup(gateway.stop)
        return gateway

    def front(self, port, options="", host="127.0.0.1"):
        """A way for the tests' clients to reach an RDMA server."""
        options = f"insecure,threads=1,drain_timeout=0,probe_interval=0,{options}"
        return self.gateway("tcp://127.0.0.1:0", f"rdma://{host}:{port}", options)

    def connect(self, port, host="127.0.0.1", source=None, kind=Peer):
        connected = self.enterContext(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if source:
            connected.bind(source)
        connected.connect((host, port))
        return kind(connected)

    def connect_rdma(self, port, source=None, identity=None):
        return self.connect(port, source=source and (source, 0), kind=lambda each: RdmaClient(each, identity))

    def ganesha(self, trusted="127.0.0.1", core=""):
        ganesha = Ganesha(self.directory(), trusted, core)
        self.addCleanup(ganesha.kill)
        return ganesha


class Chain(Case):
    """client -TCP- front -RDMA- back -TCP- server, with the test at both ends."""

    def back_only(self, options="", **how):
        self.listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(PATIENCE)
        self.to = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        self.back = self.gateway("rdma://:0", self.to, f"threads=2,drain_timeout=0,{options}", **how)

    def chain(self, front="", back="", host="127.0.0.1"):
        self.back_only(back)
        self.near = self.front(self.back.port, front, host)

    def accept(self):
        return Peer(self.enterContext(self.listener.accept()[0]))

    def pair(self, first, front=None):
        """A client and its server, after one exchange, which gets them their credits."""
        client = self.connect((front or self.near).port)
        client.send(first)
        server = self.accept()
        self.assertEqual(server.receive(), first)
        server.send(reply(first))
        self.assertEqual(client.receive(), reply(first))
        return client, server
