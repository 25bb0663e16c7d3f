"""What rpcrdma-stat says only on a host with an RDMA device. It runs in the lab."""

import os

from programs import run
from subjects import STAT, WithSubjects, causes, message, read

RXE = os.environ["LAB_RXE"]
MIB = 1 << 20


class OnRxe(WithSubjects):
    def test_locked_memory_runs_out(self):
        limited = ["setpriv", "--bounding-set=-ipc_lock", "prlimit", f"--memlock={4 * MIB}"]
        server = self.subject(limited).listen("fabric=verbs", RXE)
        client = self.subject().connect(server, "fabric=verbs")
        client.call(message())
        process = read(server.pid)
        self.assertEqual((causes(process), process["locked_memory"]["limit"]), ([], 4 * MIB))
        self.assertTrue(0 < process["locked_memory"]["bytes"] < 2 * MIB)
        self.assertIsNone(read(client.pid)["locked_memory"]["limit"])
        for _ in range(100):
            if read(server.pid)["turned_away"]["locked_memory"]:
                break
            client.connect(server, "fabric=verbs", 5)
        self.assertIn("hint: locked memory is nearly used up; raise `ulimit -l`", run(STAT, server.pid))

    def test_a_server_on_the_built_in_fabric(self):
        self.assertEqual(causes(read(self.subject().listen(host=RXE).pid)), ["fabric"])
