"""Clients of one host work on Ganesha while their connections are cut, reset and delayed. See docs/testing.md."""

import collections
import concurrent.futures
import contextlib
import functools
import os
import random
import time
import unittest

import network
import records
import servers
from nfs_client import PROCEDURES, NfsClient
from workload import BLOCK_SIZE, FILE, Workload

FIRST_SEED, ROUNDS = int(os.environ["SOAK_FIRST_SEED"]), int(os.environ["SOAK_ROUNDS"])
FAULTS = ["drop calls", "drop replies", "drop both", "reset", "reset", "delay", "delay", "delay"]
IMPATIENT = "probe_interval=200ms,stall_timeout=500ms"
THREADS_OF_EACH_KIND = 6


def setUpModule():
    network.set_up()


def inflict(fault, dice, client, stop, late):
    """Returns once the client has replies on a new connection."""
    old = client.connection
    port = old.port

    def wait_for_reconnect():
        servers.wait_for(lambda: client.connection != old or stop.is_set(), f"a reconnect after {fault}")

    if fault == "reset":
        with network.dropping(port, calls=False, replies=True):
            time.sleep(dice.uniform(0, 0.1))
            network.reset(port, at_client=dice.random() < 0.5)
        wait_for_reconnect()
    elif fault == "delay":
        with network.holding(port, late):
            wait_for_reconnect()
            time.sleep(dice.uniform(0.1, 0.3))  # for newer calls to be acknowledged
    else:
        with network.dropping(port, calls=fault != "drop replies", replies=fault != "drop calls"):
            wait_for_reconnect()


def inflict_all(dice, client, stop, late):
    servers.wait_for(lambda: client.connection.port or stop.is_set(), "a first reply")
    for fault in dice.sample(FAULTS, len(FAULTS)):
        if not stop.wait(dice.uniform(0.1, 0.3)):
            inflict(fault, dice, client, stop, late)


class Round(servers.Case):
    """One seed on one route, with servers of its own."""

    route, seed = None, None

    def __str__(self):
        return f"seed {self.seed} through the {self.route}; to repeat it: test/soak/run BUILD 1 {self.seed}"

    def dice(self, *purpose):
        return random.Random(repr((self.seed, purpose)))

    def start_servers(self):
        """Returns the exported directory and the RDMA port."""
        ganesha = self.ganesha()
        if self.route == "module":
            ganesha.start("fabric=iwarp,spin_us=0")
            return ganesha.home / "open", 20049
        ganesha.start()
        gateway = self.gateway(f"rdma://{network.SERVER}:0", f"tcp://127.0.0.1:{servers.NFS_PORT}",
                               f"fabric=iwarp,spin_us=0,drain_timeout=0,allow={network.CLIENT}")
        return ganesha.home / "open", gateway.port

    def run_clients(self, workload, start_client):
        """Returns the clients that stayed throughout."""
        with contextlib.ExitStack() as stack:
            # Two count their XIDs from the same start, as the short runs do.
            clients = [stack.enter_context(start_client(IMPATIENT, first_xid))
                       for first_xid in (1, 1, self.dice("xid").randrange(1 << 31))]
            threads = stack.enter_context(concurrent.futures.ThreadPoolExecutor(max_workers=100))
            stack.callback(workload.stop.set)
            work = [threads.submit(workload.repeat_program, self.dice("runs"), lambda: start_client("", 1))]
            faults = []
            for index, client in enumerate(clients):
                # Only an inline WRITE can land late, and not from behind one that has a chunk.
                sizes = [700] if index == 0 else [100, 700, 3000, BLOCK_SIZE]
                for thread in range(THREADS_OF_EACH_KIND):
                    name = f"{index}-{thread}"
                    work.append(threads.submit(workload.overwrite_blocks, self.dice("blocks", name), client, sizes))
                    work.append(threads.submit(workload.cycle_names, self.dice("names", name), client, name))
                faults.append(threads.submit(inflict_all, self.dice("faults", index), client, workload.stop, self.late))
            for finished in concurrent.futures.as_completed(work + faults):
                finished.result()
                if all(each.done() for each in faults):
                    workload.stop.set()
        return clients

    def runTest(self):
        directory, port = self.start_servers()
        workload = Workload(directory)
        root = records.mount(self.connect(servers.MOUNT_PORT), directory)
        file = records.lookup3(self.connect(servers.NFS_PORT), root, FILE.encode())
        self.late = []
        with network.queues():
            clients = self.run_clients(workload, functools.partial(NfsClient, port, directory=root, file=file))
            servers.wait_for(network.is_quiet, "old connections to deliver what they hold")
        time.sleep(0.5)  # for calls that the server has read to run
        workload.check()

        resent = sum((client.across_reconnect for client in clients), collections.Counter())
        print(f"{len(workload.blocks)} blocks, {workload.runs} short runs, across a reconnect: {dict(resent)}")
        print(f"bytes of old connections that came after the new one's replies: {self.late}")
        self.assertGreater(sum(size > 0 for size in self.late), len(self.late) / 2)
        self.assertEqual(set(resent), set(PROCEDURES))
        self.assertGreater(workload.runs, 1)
        for client in clients:
            self.assertGreater(client.connection.generation, len(FAULTS))
            self.assertGreaterEqual(client.retransmits, len(FAULTS))


def load_tests(*_):
    suite = unittest.TestSuite()
    for seed in range(FIRST_SEED, FIRST_SEED + ROUNDS):
        for route in "module", "gateway":
            case = Round()
            case.route, case.seed = route, seed
            suite.addTest(case)
    return suite
