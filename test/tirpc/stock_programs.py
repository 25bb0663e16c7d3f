"""Drives the programs that link only libtirpc, with and without rpcrdma-run."""

import subprocess

from programs import BUILD, run
from stage import Case

RUN = BUILD / "tools/run/rpcrdma-run"
TOOL, LISTENERS, LIFETIME = (BUILD / f"test/tirpc/stock-{name}" for name in ("tool", "listeners", "lifetime"))
OUTSIDE = ("ip", "netns", "exec", "outside")


def add_outside_host():
    """Makes the host 10.9.1.2, which reaches 10.9.1.1 and 10.9.2.1 by our interface `public`."""
    for command in (
        "netns add outside",
        "link add name public type veth peer name eth netns outside",
        "link add name private type veth peer name unused",
        "address add 10.9.1.1/24 dev public",
        "address add 10.9.2.1/24 dev private",
        "link set dev public up",
        "link set dev private up",
        "link set dev unused up",
        "-n outside address add 10.9.1.2/24 dev eth",
        "-n outside link set dev eth up",
        "-n outside route add default via 10.9.1.1",
    ):
        run("ip", *command.split())


class Dialogue:
    """A program that is spoken to line by line."""

    def __init__(self, *command):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([str(word) for word in command], stdin=pipe, stdout=pipe, stderr=pipe,
                                        text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def hear(self):
        return self.process.stdout.readline().strip()

    def say(self, line=""):
        print(line, file=self.process.stdin, flush=True)

    def finish(self):
        """Returns its exit status and its standard error."""
        errors = self.process.communicate(timeout=60)[1]
        return self.process.returncode, errors

    def kill(self):
        with self.process:
            self.process.kill()


class StockCase(Case):
    def converse(self, *command):
        dialogue = Dialogue(*command)
        self.addCleanup(dialogue.kill)
        return dialogue

    def listeners(self, *commands, options="", where=()):
        server = self.converse(*where, RUN, "-o", options, LISTENERS)
        self.tell(server, *commands)
        return server

    def tell(self, server, *commands):
        for command in commands:
            server.say(command)
            self.assertEqual(server.hear(), "done", command)
