"""Calls at the end of a process's life, and fork(), on stock TCP and under rpcrdma-run."""

import os
import signal
import socket
import time

from programs import BUILD, run
from stage import eventually, listening, prepare
from stock_programs import LIFETIME, OUTSIDE, RUN, TOOL, StockCase, add_outside_host


def setUpModule():
    prepare().close()
    add_outside_host()


def count(port):
    """How many batched calls that server has run."""
    return int(run(TOOL, "call", "clnttcp_create", "127.0.0.1", port, "count"))


class Exit(StockCase):
    def serve(self, host="127.0.0.1", port=3000, where=()):
        """RDMA is on the port 1000 above TCP's."""
        return self.listeners(f"open {port} {host}", f"serve {port}", options=f"port={port + 1000}", where=where)

    def client(self, scenario, host="127.0.0.1", port=3000, busy_ms=0, options=""):
        """With `options` None it stays on TCP."""
        launcher = [] if options is None else [RUN, "-o", f"port={port + 1000},{options}"]
        return self.converse(*launcher, LIFETIME, scenario, host, port, busy_ms)

    def test_calls_while_the_process_exits(self):
        self.serve()
        for scenario in "calls_at_exit", "calls_in_destructor", "threads_at_exit":
            for options in None, "":
                with self.subTest(scenario=scenario, options=options):
                    self.assertEqual(self.client(scenario, options=options).finish(), (0, ""))

    def test_a_batch_reaches_a_server_that_is_busy_for_long(self):
        # All at once, each with a server of its own. No probe is answered in that time.
        runs = [(scenario, calls, options)
                for scenario, calls in (("batch", 200), ("batch_and_destroy", 200), ("batch_at_exit", 400))
                for options in (None, "probe_interval=1s,stall_timeout=1s")]
        clients = {}
        for port, (scenario, _, options) in enumerate(runs, 3000):
            self.serve(port=port)
            clients[port] = self.client(scenario, port=port, busy_ms=6000, options=options)
        for port, (scenario, calls, options) in enumerate(runs, 3000):
            with self.subTest(scenario=scenario, options=options):
                self.assertEqual(clients[port].finish(), (0, ""))
                if options is None:
                    eventually(lambda: count(port) == calls)
                self.assertEqual(count(port), calls)

    def test_a_batch_from_tcp_passes_the_gateway_after_its_client_has_left(self):
        self.serve()
        self.start(BUILD / "tools/gateway/rpcrdma-gateway", "-o", "insecure,credits=4",
                   "--listen", "tcp://127.0.0.1:3500", "--to", "rdma://127.0.0.1:4000")
        eventually(lambda: listening(3500))
        self.assertEqual(self.client("batch", port=3500, busy_ms=500, options=None).finish(), (0, ""))
        eventually(lambda: count(3000) == 200)

    def test_a_batch_is_finished_by_exit_from_a_signal_handler(self):
        self.serve()
        for _ in range(15):
            before = count(3000)
            client = self.client("exit_on_signal")
            self.assertEqual(client.hear(), "sent")
            time.sleep(0.005)
            client.process.terminate()
            accepted = int(client.hear())
            self.assertEqual(client.finish(), (0, ""))
            self.assertGreaterEqual(count(3000) - before, accepted)

    def check_gives_up(self, host, options, end_server, where=()):
        ports = {"batch": 3000, "batch_and_destroy": 3001}
        servers = [self.serve(host, port, where) for port in ports.values()]
        clients = [self.client(scenario, host, port, 600_000, options) for scenario, port in ports.items()]
        self.assertEqual([client.hear() for client in clients], ["sent"] * 2)
        for server in servers:
            end_server(server)
        for client in clients:
            status, errors = client.finish()
            self.assertEqual(status, 0)
            self.assertIn("with a zero timeout", errors)

    def test_a_server_that_dies_is_not_waited_for(self):
        self.check_gives_up("127.0.0.1", "reconnect_timeout=0", lambda server: server.kill())

    def test_a_host_that_vanishes_is_not_waited_for(self):
        def vanish(_):
            run("ip", "-n", "outside", "route", "replace", "blackhole", "10.9.1.1")

        # 100 times stall_timeout is more than finish() waits.
        self.check_gives_up("10.9.1.2", "probe_interval=1s,stall_timeout=1s,reconnect_timeout=0,connect_timeout=5s",
                            vanish, OUTSIDE)

    def test_a_server_that_is_stuck_is_not_waited_for_without_end(self):
        self.check_gives_up("127.0.0.1", "stall_timeout=10ms,probe_interval=0",
                            lambda server: server.process.send_signal(signal.SIGSTOP))


class Fork(StockCase):
    def test_while_another_thread_registers(self):
        with socket.socket(socket.AF_UNIX) as rpcbind:
            rpcbind.bind("/run/rpcbind.sock")
            rpcbind.listen()
            # A child cannot join its parent's thread.
            program = self.converse("env", f"TSAN_OPTIONS={os.environ['TSAN_OPTIONS']} report_thread_leaks=0",
                                    RUN, "-o", "rpcbind", LIFETIME, "fork_while_registering", "127.0.0.1", 0)
            with rpcbind.accept()[0]:
                os.unlink("/run/rpcbind.sock")
                program.say()
                self.assertEqual(program.hear(), "forking")
                time.sleep(0.2)  # for a fork() that does not wait
        status, errors = program.finish()
        self.assertEqual(status, 0, errors)
