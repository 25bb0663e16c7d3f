"""Follows docs/operating.md by that page's own commands. It runs in the lab."""

import pathlib
import re
import subprocess
import time

import hosts
from page import commands_of
from programs import attempt, run
from servers import Case

PAGE = (pathlib.Path(__file__).resolve().parents[2] / "docs/operating.md").read_text()
CANNOT_RUN = {
    "apt install": "the guest has no network; test/install builds and unpacks the packages",
    "dcb": "a veth interface has no priority flow control",
    "docker run": "the guest has no container engine and no images",
}
FIREWALL = """
    table inet filter {
        counter marked_calls {}
        counter marked_replies {}
        chain count {
            type filter hook prerouting priority 0
            iifname "eth1" udp dport 4791 ip dscp 26 counter name marked_calls
            iifname "eth2" udp dport 4791 ip dscp 26 counter name marked_replies
        }
        chain input {
            type filter hook input priority 0
            iifname "eth*" meta l4proto { tcp, udp } drop
        }
    }
"""
# Holds a lock, and writes each line of its input through to the server.
WRITER = """
import fcntl, os, sys
file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_SYNC)
fcntl.lockf(file, fcntl.LOCK_EX)
for line in sys.stdin.buffer:
    print(os.write(file, line), flush=True)
"""
BUSY_CLIENT = "until [ -e /srv/enough ]; do dd if=/srv/data of=/mnt/busy bs=64k oflag=direct status=none || exit; done"


class Operating(Case):
    def take(self, start):
        """The first command of the page that starts so and has not run."""
        found = [each for each in self.left if each.text.startswith(start)]
        self.assertTrue(found, f"the page has no further command that starts with {start!r}")
        return found[0]

    def shell(self, text):
        return attempt(*self.inside, "bash", "-e", "-o", "pipefail", "-c", text)

    def succeeds(self, text):
        done = self.shell(text)
        self.assertEqual(done.returncode, 0, f"{text}\n{done.stdout}{done.stderr}")
        return done.stdout

    def type(self, *starts, patience=0, figures_vary=False):
        """Each must succeed and print what the page shows, at once or within `patience` seconds."""
        for command in map(self.take, starts):
            deadline = time.monotonic() + patience
            while True:
                done = self.shell(command.text)
                faults = done.returncode, command.lacks(done.stdout, figures_vary)
                if faults == (0, []) or time.monotonic() > deadline:
                    break
            self.assertEqual(faults, (0, []), f"{command.text}\n{done.stdout}{done.stderr}")
            self.left.remove(command)
        return done.stdout

    def test_each_command(self):
        self.left = commands_of(PAGE)
        hosts.add_network(self)
        hosts.stand_in_for_the_packages()
        self.inside = hosts.boot_systemd(self)
        self.addCleanup(self.shell, "umount --force --lazy /mnt")

        self.start_the_server()
        self.open_the_firewall()
        self.raise_the_mtu()
        self.mount_with_a_traffic_class()
        self.upgrade()
        self.type("grep 'Max locked'", "rdma system")
        self.assertGreater(int(self.type("grep VmPin", figures_vary=True).split()[1]), 0)
        self.watch()
        self.move_a_floating_address()

        self.assertEqual([each.text for each in self.left if not each.text.startswith(tuple(CANNOT_RUN))], [])
        for start in CANNOT_RUN:
            self.take(start)
            self.assertIn(f"| `{start}`", PAGE.partition("## What was not run")[2])

    def start_the_server(self):
        self.type("rdma link add")
        self.type("rdma_rpcping --devices", patience=60)
        self.type("mkdir -p /srv", "cat >/etc/ganesha", "echo 'RPCRDMA_OPTIONS", "mkdir -p /etc/systemd", "ln -s",
                  "systemctl daemon-reload", "systemctl restart")
        self.succeeds("chmod 777 /srv/export")
        self.type("grep -o 'rpcrdma:", patience=120)

    def open_the_firewall(self):
        run("nft", "-f", "-", input=FIREWALL)
        self.addCleanup(run, "nft", "delete table inet filter")
        self.assertIn("UDP port 4791", self.shell(f"rdma_rpcping -c 1 -W 1 {hosts.SERVER}").stderr)
        self.type("nft insert", "nft insert")
        self.type("rdma_rpcping -c 3", patience=60)

    def raise_the_mtu(self):
        self.assertIn("1024", self.succeeds(self.take("ibv_devinfo").text))
        self.type("ip link set eth1 mtu", "ibv_devinfo")
        hosts.batch("link set eth2 mtu 9000", "link set eth3 mtu 9000")
        self.assertIn("100% packet loss", self.shell(self.take("ping").text + " -W 1").stdout)
        hosts.batch(*(f"link set {name}-port mtu 9000" for name in hosts.ADDRESSES))
        self.type("ping")

    def marked_packets(self):
        return [int(each) for each in re.findall(r"packets (\d+)", run("nft", "list counters"))]

    def mount_with_a_traffic_class(self):
        self.assertEqual(self.marked_packets(), [0, 0])
        self.type("mkdir -p /sys/kernel/config", "echo 106")
        self.type("mount", "grep -o 'proto=rdma")
        self.succeeds("head -c 1M /dev/urandom >/srv/data; cp /srv/data /mnt; cmp /srv/data /srv/export/data")
        self.assertGreater(min(self.marked_packets()), 10)

    def writes_across(self, name, *starts):
        """A program that has a file open and locked keeps both while those commands run."""
        command = [*self.inside, "python3", "-c", WRITER, f"/mnt/{name}"]
        writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.addCleanup(writer.kill)
        print("before", file=writer.stdin, flush=True)
        self.assertEqual(writer.stdout.readline(), "7\n")
        self.type(*starts)
        # Linux fails a write with EIO if the lock was lost.
        self.assertEqual(writer.communicate("after\n", timeout=300)[0], "6\n")
        self.assertEqual(self.succeeds(f"cat /srv/export/{name}"), "before\nafter\n")

    def upgrade(self):
        old = self.succeeds("pidof ganesha.nfsd")
        self.writes_across("upgraded", "systemctl restart")
        self.assertNotEqual(self.succeeds("pidof ganesha.nfsd"), old)
        self.type("rdma_rpcping -q")

    def watch(self):
        self.type("rpcrdma-stat", patience=60, figures_vary=True)
        with subprocess.Popen([*self.inside, "sh", "-c", BUSY_CLIENT]) as client:
            try:
                self.type("rpcrdma-stat -i", patience=60, figures_vary=True)
            finally:
                self.succeeds("touch /srv/enough")
        self.assertEqual(client.returncode, 0)
        self.type("nfsiostat")

        rules = self.take("cat >/etc/prometheus").text
        self.type("cd /var/lib/prometheus", "cat >/etc/prometheus", "promtool")
        metrics = self.succeeds("cat /var/lib/prometheus/node-exporter/rpcrdma.prom")
        self.assertRegex(metrics, r'rpcrdma_listeners{.*fabric="verbs",state="listening"} 1')
        for name in set(re.findall(r"rpcrdma_\w+", rules)) - {"rpcrdma_hint"}:  # absent while all is well
            self.assertIn(f"\n{name}{{", metrics)

    def move_a_floating_address(self):
        self.succeeds("umount /mnt")
        self.addCleanup(run, "sysctl", "net.ipv4.ip_nonlocal_bind=0")
        self.type("sysctl", "ip address add", "mount")
        self.writes_across("moved", "ip address delete", "ip address add", "arping")
        self.assertIn("link roce3/1", run("rdma", "resource", "show", "cm_id", "state", "CONNECT"))
