"""Only in the lab: the hosts of docs/operating.md, as three interfaces on a bridge and one systemd."""

import os
import pathlib
import re
import shutil
import subprocess

from programs import BUILD, RPCPING, attempt, run
from servers import MODULE, exportable_directory, wait_for

SERVER, CLIENT, STANDBY = "203.0.113.1", "203.0.113.10", "203.0.113.3"
ADDRESSES = {"eth1": SERVER, "eth2": CLIENT, "eth3": STANDBY}


def batch(*lines):
    run("ip", "-batch", "-", input="\n".join(lines) + "\n")


def add_network(test):
    """All addresses are this host's, so a rule ahead of the local table sends their packets over the bridge."""
    batch("link add switch up arp off type bridge")
    test.addCleanup(batch, *(f"link delete {name}" for name in [*ADDRESSES, "switch"]))
    for name, address in ADDRESSES.items():
        batch(f"link add {name} up type veth peer {name}-port", f"link set {name}-port up master switch",
              f"address add {address}/24 dev {name}")
        for key, value in ("accept_local", "1"), ("arp_ignore", "1"), ("rp_filter", "0"):
            pathlib.Path("/proc/sys/net/ipv4/conf", name, key).write_text(value)
    batch(f"route add 203.0.113.0/24 dev eth2 src {CLIENT} table 100",
          f"route add {CLIENT} dev eth1 table 100", f"route add {CLIENT} dev eth3 table 100 metric 1",
          "rule add pref 1 iif lo lookup 100", "rule add pref 2 lookup local", "rule delete pref 0")
    test.addCleanup(batch, "rule add pref 0 lookup local", "rule delete pref 1", "rule delete pref 2")
    for number in 2, 3:
        run("rdma", "link", "add", f"roce{number}", "type", "rxe", "netdev", f"eth{number}")


def stand_in_for_the_packages():
    for folder in ("/usr/share/rpcrdma", "/var/log/ganesha", "/var/lib/nfs/ganesha", "/run/rpcbind", "/srv",
                   "/etc/prometheus", "/var/lib/prometheus/node-exporter"):
        os.makedirs(folder, exist_ok=True)
    for tool in RPCPING, BUILD / "tools/stat/rpcrdma-stat":
        pathlib.Path("/usr/local/bin", tool.name).unlink(missing_ok=True)
        pathlib.Path("/usr/local/bin", tool.name).symlink_to(tool)
    drop_in = re.sub(r"/\S*/ganesha.so", str(MODULE), (BUILD / "plugins/ganesha/nfs-ganesha-rdma.conf").read_text())
    pathlib.Path("/usr/share/rpcrdma/nfs-ganesha-rdma.conf").write_text(drop_in)
    run("lab-nfsd", "stop")  # Ganesha needs its port
    if not os.path.exists("/run/rpcbind.sock"):
        run("sh", "-c", "echo _rpc:x:990:65534::/run/rpcbind:/usr/sbin/nologin >>/etc/passwd && rpcbind")


def boot_systemd(test):
    """Returns what to put before a command to run it there. Ganesha's is the only service that systemd knows."""
    units = test.directory()
    shutil.copy("/usr/lib/systemd/system/nfs-ganesha.service", units)
    for target in "basic", "sysinit":
        (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    script = f"""
        mount -t cgroup2 none /sys/fs/cgroup
        mount -t configfs none /sys/kernel/config
        mount -t tmpfs none /etc/systemd/system
        mount --move {exportable_directory()} /srv
        ln -sfn /proc/self/mounts /etc/mtab
        exec /usr/lib/systemd/systemd --unit=basic.target
    """
    environment = {"PATH": os.environ["PATH"], "container": "lab", "SYSTEMD_GENERATOR_PATH": "/nonexistent",
                   "SYSTEMD_UNIT_PATH": f"/etc/systemd/system:{units}"}
    outer = subprocess.Popen(["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", script], env=environment)
    test.addCleanup(shutil.rmtree, "/run/systemd")
    test.addCleanup(outer.wait)
    test.addCleanup(outer.kill)
    init = wait_for(pathlib.Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text, "a first process").strip()
    inside = ["nsenter", "--target", init, "--mount", "--pid", "env", f"PATH=/usr/local/bin:{os.environ['PATH']}"]
    wait_for(lambda: attempt(*inside, "systemctl", "is-system-running").returncode == 0, "systemd", 300)
    return inside
