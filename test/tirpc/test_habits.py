"""What a program that knows only libtirpc sees on TCP, it sees under rpcrdma-run. In the lab, on rxe."""

import os
import re
import unittest

from programs import BUILD, attempt, run
from stock_programs import RUN, Dialogue

HABITS = BUILD / "test/tirpc/stock-habits"
HOST = os.environ.get("LAB_RXE", "127.0.0.1")
FABRIC = "verbs" if "LAB_RXE" in os.environ else "iwarp"
# A user namespace that maps one id lets nobody change it.
CAN_CHANGE_IDS = "4294967295" in open("/proc/self/uid_map").read()


class Comparing(unittest.TestCase):
    def serve(self, launcher, habit="none", port=3100, host=HOST):
        server = Dialogue(*launcher, HABITS, "serve", host, port, habit)
        self.addCleanup(server.kill)
        self.assertEqual(server.hear(), "ready", server.process.poll() is not None and server.finish())
        return server

    def compare(self, server_habit, client_habit, expected, options="", host=HOST):
        """`expected` is what the client prints on TCP, after its first line."""
        Comparing.port += 1
        expected = f"tcp {self.port}\n{expected.format(port=self.port, host=HOST)}\n"
        with self.subTest(server=server_habit, client=client_habit):
            with self.serve([], server_habit, self.port, host):
                self.assertEqual(run(HABITS, "call", HOST, self.port, client_habit), expected)
            launcher = [RUN, "-o", f"log=info,{options}"]
            with self.serve(launcher, server_habit, self.port, host):
                done = attempt(*launcher, HABITS, "call", HOST, self.port, client_habit)
            self.assertEqual(done.stdout, re.sub(r"tcp(?= \d)", "rdma", expected), done.stderr)
            self.assertEqual(set(re.findall(r"on (verbs|iwarp)\b.*: connected", done.stderr)), {FABRIC})
            self.assertNotIn("lost", done.stderr)

    port = 3200


class Process(Comparing):
    """On a device, the kernel ties descriptors to the process that has opened them."""

    both = "tcp {port}, tcp {port}"

    def test_credentials_change(self):
        for habit in ["capset", *(["setgroups", "setfsuid", "seteuid"] if CAN_CHANGE_IDS else [])]:
            self.compare(habit, habit, self.both)

    def test_a_chroot(self):
        self.compare("chroot", "chroot", self.both)
        self.compare("fork+chroot", "none", self.both, host="0.0.0.0")
        if CAN_CHANGE_IDS:
            self.compare("chroot+setuid", "chroot+setuid", self.both)

    def test_a_daemon_closes_all_descriptors(self):
        for habit in "closes_all", "destroys+closes_all":
            self.compare("none", habit, "tcp {port}")


class Calls(Comparing):
    def test_listen_comes_after_svc_register(self):
        self.compare("listens_late", "none", Process.both)

    def test_large_messages(self):
        self.compare("none", "large", "alike")

    def test_the_netid_and_the_names_of_descriptors(self):
        self.compare("none", "names", "tcp, {host} to {host}; {host} to {host} at {port}")

    def test_a_thread_for_each_connection(self):
        self.compare("threads", "threads", "1 of 2")

    def test_a_reply_after_the_routine(self):
        self.compare("none", "late", "late")

    def test_a_reply_from_a_forked_child(self):
        self.compare("none", "child", "100000")

    def test_procedure_0_runs_only_when_it_is_called(self):
        self.compare("none", "zero", "1", "fallback,probe_interval=20ms")

    def test_each_of_two_servers_is_reached_by_its_port(self):
        for port in 3100, 3101:
            self.serve([RUN], port=port)
        for port in 3101, 3100:
            self.assertEqual(run(RUN, HABITS, "call", HOST, port, "late"), f"rdma {port}\nlate\n")

    def test_a_handle_does_not_reconnect_to_another_server(self):
        first = self.serve([RUN], port=3100)
        with Dialogue(RUN, HABITS, "call", HOST, 3100, "waits") as client:
            self.assertEqual(client.hear(), "rdma 3100")
            first.kill()
            self.serve([RUN], port=3101)
            client.say()
            self.assertEqual(client.hear(), "")

    def test_a_child_that_has_closed_its_descriptors_is_told_why_it_cannot_reply(self):
        server = self.serve([RUN], "closes_all")
        with Dialogue(RUN, HABITS, "call", HOST, 3100, "child"):
            self.assertEqual(server.hear(), "failed")
        server.process.kill()
        self.assertIn("after closing its parent's descriptors", server.finish()[1])

    def test_a_server_without_rdma_is_not_taken_for_another(self):
        self.serve([RUN], port=3100)
        second = self.serve([RUN, "-o", "port=20049"], port=3101)
        done = attempt(RUN, HABITS, "call", HOST, 3101, "late")
        self.assertEqual(done.stdout, "")
        self.assertIn("does not offer it on RDMA", done.stderr)
        self.assertEqual(run(RUN, "-o", "fallback", HABITS, "call", HOST, 3101, "late"), "tcp 3101\nlate\n")
        second.process.kill()
        self.assertIn("already in use", second.finish()[1])


class Log(Comparing):
    def test_a_line_from_a_constructor(self):
        done = attempt(RUN, "sh", "-c",
                       f'LD_PRELOAD="$LD_PRELOAD {BUILD}/test/tirpc/stock-constructor.so" exec /bin/true')
        self.assertIn("cannot use RDMA", done.stderr)

    def test_a_program_of_which_nothing_is_moved(self):
        self.assertIn("true: nothing was moved", attempt(RUN, "-o", "log=info", "true").stderr)
        self.assertEqual(attempt(RUN, "true").stderr, "")
        self.serve([RUN])
        self.assertNotIn("nothing was moved", attempt(RUN, "-o", "log=info", HABITS, "call", HOST, 3100, "late").stderr)
        left = attempt(RUN, "-o", "log=info,programs=nfs", HABITS, "call", HOST, 3100, "late")
        self.assertIn("not among `programs`", left.stderr)
