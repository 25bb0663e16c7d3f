"""For tests that run under tools/sandbox, where the machine seems to be theirs."""

import os
import pathlib
import resource
import socket
import subprocess
import tempfile
import time
import unittest

from programs import run

SCRATCH = pathlib.Path("/run/stage")


def prepare():
    """Gives the sandbox a /dev of its own. Returns the socket that syslog() then writes to."""
    assert pathlib.Path("/run/sandbox").is_dir(), "this runs only under tools/sandbox"
    devices = SCRATCH / "dev"
    devices.mkdir(parents=True)
    for name in ("null", "random", "urandom", "zero"):
        (devices / name).touch()
        run("mount", "--bind", f"/dev/{name}", devices / name)
    (devices / "console").symlink_to("null")
    run("mount", "--rbind", devices, "/dev")
    syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    syslog.bind("/dev/log")
    # Daemons close every descriptor up to this.
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    os.environ.pop("RPCRDMA_OPTIONS", None)
    # In files, since nobody reads a server's output or sees a daemon's exit status.
    for name in "ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS":
        os.environ[name] = f"{os.environ.get(name, '')} log_path={SCRATCH}/sanitizer"
    # A test calls exit() from a signal handler, as many daemons do. TSan would sleep a second at each exit.
    os.environ["TSAN_OPTIONS"] += " report_signal_unsafe=0 atexit_sleep_ms=0"
    os.environ["ASAN_OPTIONS"] += " malloc_context_size=2"
    os.environ["LSAN_OPTIONS"] = f"suppressions={pathlib.Path(__file__).with_name('lsan.supp')} print_suppressions=0"
    return syslog


def eventually(condition):
    end = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < end, "it never came to pass"
        time.sleep(0.01)
    return result


def listening(port):
    """The addresses of the TCP sockets that listen on it."""
    lines = run("ss", "-Hltn", f"sport = :{port}").splitlines()
    return sorted(line.split()[3].rpartition(":")[0] for line in lines)


class Server:
    def __init__(self, *command):
        self.log = tempfile.TemporaryFile("a+", dir=SCRATCH)
        self.process = subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log
        )

    def output(self):
        return os.pread(self.log.fileno(), 1 << 20, 0).decode()

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.log.close()


class Case(unittest.TestCase):
    def setUp(self):
        self.addCleanup(self.check_sanitizers)

    def check_sanitizers(self):
        reports = ""
        for path in SCRATCH.glob("sanitizer.*"):
            reports += path.read_text()
            path.unlink()
        self.assertFalse("SUMMARY" in reports, reports)

    def start(self, *command):
        server = Server(*command)
        self.addCleanup(server.stop)
        return server
