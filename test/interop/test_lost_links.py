"""Only in the lab: how the ends of an idle RoCE connection learn that it is lost, or that it is not."""

import pathlib
import re
import signal
import subprocess
import tempfile
import time
import unittest

from links import add_link, set_passing
from programs import BUILD, RPCPING, attempt, run
from test_recovery import EXPORT, RXE, wait_for

GATEWAY = BUILD / "tools/gateway/rpcrdma-gateway"
CLIENT, SERVER = "203.0.113.1", "203.0.113.2"
PORT = 20070


def packets_sent(device):
    return int(pathlib.Path("/sys/class/infiniband", device, "ports/1/hw_counters/sent_pkts").read_text())


def ping(server):
    return RPCPING, "-o", f"log=debug,bind={CLIENT}", f"{server}:{PORT}"


class LostLinks(unittest.TestCase):
    def start(self, *command, until):
        """Gives the process, and a function for what it has printed so far."""
        output = self.enterContext(tempfile.NamedTemporaryFile(dir="/run"))
        process = self.enterContext(subprocess.Popen(list(map(str, command)), stdout=output, stderr=output))
        self.addCleanup(process.kill)
        log = pathlib.Path(output.name).read_text
        wait_for(lambda: until in log())
        return process, log

    def connect(self, server, options, interval):
        """Gives the client, its log and the server's."""
        _, server_log = self.start(RPCPING, "--listen", f"{server}:{PORT}", "-o", f"log=info,{options}",
                                   until="listening")
        return *self.start(*ping(server), "-i", interval, "-W", 120, until="call 1:"), server_log

    def await_checks(self, device):
        """Each is one packet, and nothing else is sent."""
        before = packets_sent(device)
        wait_for(lambda: packets_sent(device) >= before + 5)

    def test_a_port_that_goes_down_ends_its_connections_at_both_ends(self):
        run("ip", "link", "add", "flap", "up", "type", "dummy")
        self.addCleanup(run, "ip", "link", "delete", "flap")
        run("ip", "address", "add", f"{CLIENT}/25", "dev", "flap")
        run("rdma", "link", "add", "rxe-flap", "type", "rxe", "netdev", "flap")
        wait_for(lambda: attempt(RPCPING, "-c", 1, CLIENT).returncode == 0)
        # Nothing is in flight and there are no probes, so only the device's event can tell.
        client, client_log, server_log = self.connect(CLIENT, "probe_interval=0", interval=2)
        client.send_signal(signal.SIGSTOP)
        time.sleep(0.2)  # for the last acknowledgements
        sent = packets_sent("rxe-flap")

        run("ip", "link", "set", "flap", "carrier", "off")
        wait_for(lambda: "the port of the RDMA device went down" in server_log())
        client.send_signal(signal.SIGCONT)
        wait_for(lambda: "the port of the RDMA device rxe-flap is down" in client_log())
        self.assertIn("the port of the RDMA device went down", client_log())
        # On a real link, rxe would not survive a message of the connection manager now.
        self.assertEqual(packets_sent("rxe-flap"), sent)

        calls = client_log().count("\ncall ")
        run("ip", "link", "set", "flap", "carrier", "on")
        wait_for(lambda: client_log().count("\ncall ") > calls)
        wait_for(lambda: run("rdma", "resource", "show", "cm_id", "link", "rxe-flap/1").count("state CONNECT") == 2)

    def test_a_server_frees_the_place_of_a_client_whose_host_has_gone(self):
        add_link(self, "wire", CLIENT, SERVER)
        client, _, server_log = self.connect(SERVER, "max_connections=1,probe_interval=200ms,stall_timeout=2s",
                                             interval=1000)
        self.await_checks("rxe-wire-far")
        self.assertEqual(attempt(*ping(SERVER), "-c", 1).returncode, 1)
        wait_for(lambda: "`max_connections` are in use" in server_log())

        set_passing("wire", False)
        wait_for(lambda: re.search("left a Read unanswered|retry counter exceeded", server_log()))
        self.assertIsNone(client.poll())
        set_passing("wire", True)
        wait_for(lambda: attempt(*ping(SERVER), "-c", 1).returncode == 0)

    def test_an_idle_mount_keeps_its_connection_through_the_checks(self):
        _, log = self.start(GATEWAY, "--listen", f"rdma://{RXE}:{PORT}", "--to", "tcp://127.0.0.1",
                            "-o", f"fabric=verbs,allow={RXE},log=info,probe_interval=200ms", until="listening")
        mount = tempfile.mkdtemp()
        run("mount", "-t", "nfs", "-o", f"vers=3,proto=rdma,port={PORT},nolock,soft,retry=0", f"{RXE}:{EXPORT}", mount)
        self.addCleanup(run, "umount", mount)
        run("stat", "-f", mount)
        before = log()
        time.sleep(0.2)  # for the last acknowledgements
        for _ in range(2):  # rxe0 sends the answers too
            self.await_checks("rxe0")
        run("stat", "-f", mount)
        self.assertEqual(log(), before)
