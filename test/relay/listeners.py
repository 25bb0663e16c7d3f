"""Starts `rdma_rpcping --listen` for tests that change the network under it."""

import json
import os
import pathlib
import re
import subprocess

from programs import BUILD, RPCPING, attempt, run
from records import PATIENCE
from servers import Case, Logger, wait_for

FAILING_CALLS = BUILD / "test/relay/failing-calls.so"


def after(script, *namespaces):
    """What to put before a command, so that it runs in new namespaces once `script` has."""
    return ["unshare", *namespaces, "sh", "-ec", f'{script}; exec "$@"', "-"]


class Listener(Logger):
    def __init__(self, log, address, options, under):
        self.log = log
        command = [*under, RPCPING, "--listen", address, "--json", "--duration", "900", "-o", f"log=info,{options}"]
        with log.open("w") as errors:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        greeting = json.loads(self.process.stdout.readline() or "{}")
        assert "port" in greeting, f"{greeting} {log.read_text()}"
        self.port, self.fabric = greeting["port"], greeting["fabric"]

    def ping(self, host, fabric, under=()):
        return attempt(*under, RPCPING, "--json", "-c", 1, "-o", f"fabric={fabric}", f"[{host}]:{self.port}")

    def answers(self, host, fabric, under=()):
        """Waits until it does, and returns the name of the device."""
        def report():
            done = self.ping(host, fabric, under)
            return done.returncode == 0 and json.loads(done.stdout)
        return wait_for(report, f"an answer from {host} on {fabric}")["device"]

    def has_timer(self):
        """Whether a timer is due as soon as a listener's would be. Others, as for --duration, are later."""
        files = pathlib.Path(f"/proc/{self.process.pid}/fd").iterdir()
        timers = [file.parent.with_name("fdinfo") / file.name for file in files if "timerfd" in os.path.realpath(file)]
        left = [re.search(r"it_value: \((\d+), (\d+)\)", timer.read_text()).groups() for timer in timers]
        return any((0, 0) < (int(seconds), int(rest)) < (4, 0) for seconds, rest in left)

    def comes_to_rest(self):
        wait_for(lambda: self.is_asleep() and not self.has_timer(), "the listener to stop its timer")

    def stop(self):
        self.process.terminate()
        self.process.stdout.close()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()


class ListenerCase(Case):
    def listen(self, address, options="", under=()):
        listener = Listener(self.directory() / "log", address, options, under)
        self.addCleanup(listener.stop)
        return listener

    def failing(self, call, number):
        """What to put before a command so that `call` fails, and a function that ends the failure."""
        (file := self.directory() / call).write_bytes(bytes(number))
        return ["env", f"LD_PRELOAD={FAILING_CALLS}", f"RPCRDMA_TEST_FAILURES={file.parent}"], file.unlink

    def change(self, command, undo):
        run(*command.split())
        self.addCleanup(attempt, *undo.split())

    def add_address(self, address, interface):
        self.change(f"ip address add {address} dev {interface}", undo=f"ip address delete {address} dev {interface}")

    def allow_absent_addresses(self):
        setting = pathlib.Path("/proc/sys/net/ipv4/ip_nonlocal_bind")
        self.addCleanup(setting.write_text, setting.read_text())
        setting.write_text("1")
