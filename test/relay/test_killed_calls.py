"""Linux's client frees the credit of a call whose process is killed. It runs in the lab."""

import os
import signal
import subprocess

from servers import MOUNT_PORT, NFS_PORT, Ganesha, wait_for
from test_mounts import RXE, SIW, Mounting, transport

CREDITS = 12


class KilledCalls(Mounting):
    def stall_and_kill(self, server, host):
        gateway = self.gateway(f"rdma://{host}:0", f"tcp://127.0.0.1:{NFS_PORT}", f"allow={host},credits={CREDITS}")
        options = f"vers=3,port={gateway.port},nolock,mountproto=tcp,mountport={MOUNT_PORT}"
        with self.mounted(f"{host}:{server.home / 'open'}", options) as mount:
            def start_a_window():
                sent = gateway.counters()["calls_received"]
                callers = [subprocess.Popen(["stat", "-f", mount], stdout=subprocess.DEVNULL) for _ in range(CREDITS)]
                wait_for(lambda: gateway.counters()["calls_received"] >= sent + CREDITS
                         or transport(mount)["connect_count"] > connections, "a full window")
                return callers

            os.statvfs(mount)
            connections = transport(mount)["connect_count"]
            server.process.send_signal(signal.SIGSTOP)
            try:
                for caller in start_a_window():
                    caller.kill()
                    caller.wait()
                callers = start_a_window()
                # Not later: the client posts no Receives for the replies to killed calls, and may run out.
                self.assertEqual(transport(mount)["connect_count"], connections, gateway.log.read_text())
            finally:
                server.process.send_signal(signal.SIGCONT)
            self.assertEqual([caller.wait() for caller in callers], [0] * CREDITS)

    def test_the_connection_outlives_a_window_of_them(self):
        server = Ganesha(self.directory(), trusted=RXE)
        self.addCleanup(server.kill)
        server.start("port=0")
        server.logged("listening on rdma")
        for host in RXE, SIW:
            with self.subTest(host):
                self.stall_and_kill(server, host)
