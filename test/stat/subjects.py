"""Starts processes for rpcrdma-stat to read, and runs it."""

import json
import subprocess

from programs import BUILD, attempt, run
from records import call, words
from servers import Case, wait_for

STAT = BUILD / "tools/stat/rpcrdma-stat"
SUBJECT = BUILD / "test/stat/stat-subject"
OPTIONS = "fabric=iwarp,spin_us=0"


def read(pid):
    (process,) = json.loads(run(STAT, "--json", pid))["processes"]
    return process


def read_all():
    return {each["pid"]: each for each in json.loads(run(STAT, "--json"))["processes"]}


def read_until(pid, condition):
    return wait_for(lambda: condition(process := read(pid)) and process, f"a change in process {pid}")


def rows(process):
    """By side, program, version and procedure."""
    return {tuple(row[key] for key in ("side", "program", "version", "procedure")): row
            for row in process["procedures"]}


def causes(process):
    return [hint["cause"] for hint in process["hints"]]


def message(arguments=b"", status=0, result=0, **header):
    """A call that a subject answers with that accept_stat and result."""
    return call(arguments + words(status, result), **header)


class Subject:
    """subject.cpp has the commands."""

    def __init__(self, under=(), program=SUBJECT):
        self.process = subprocess.Popen([*under, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid = self.process.pid
        self.address = None

    def tell(self, *command):
        print(*command, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def listen(self, options="", host="127.0.0.1"):
        self.address = f"{host}:{self.tell('listen', f'{host}:0', f'{OPTIONS},{options}')}"
        return self

    def connect(self, server, options="", count=1):
        self.tell("connect", server.address, f"{OPTIONS},{options}", count)
        return self

    def begin(self, what, count=1, timeout_ms=0):
        self.tell("call", what.hex(), count, timeout_ms)

    def call(self, what, count=1, timeout_ms=0):
        self.begin(what, count, timeout_ms)
        self.tell("finish")

    def end(self):
        self.process.kill()
        self.process.communicate()


class WithSubjects(Case):
    def subject(self, *how):
        subject = Subject(*how)
        self.addCleanup(subject.end)
        return subject

    def pair(self, server="", client=""):
        """After one call, which gets the client its credits."""
        listening = self.subject().listen(server)
        calling = self.subject().connect(listening, client)
        calling.call(message(procedure=0))
        return listening, calling

    def assert_fails(self, arguments, text, status=1, under=()):
        done = attempt(*under, STAT, *arguments)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertIn(text, done.stderr)
        return done.stdout

    def metrics(self, *pids):
        """By name and labels, once promtool has passed them."""
        text = attempt(STAT, "--prometheus", *pids).stdout
        run("promtool", "check", "metrics", input=text)
        samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        self.assertEqual(len(dict(samples)), len(samples))
        return {key: float(value) for key, value in samples}
