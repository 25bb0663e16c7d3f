"""In the lab's guest: writes the captures that test_wireshark.py reads to $LAB_OUT."""

import contextlib
import fcntl
import os
import pathlib
import shutil
import subprocess
import time

from programs import BUILD, NFS3CP, RPCPING, attempt, listener, run

SIW = os.environ["LAB_SIW"]
EXPORT = pathlib.Path(os.environ["LAB_EXPORT"])


@contextlib.contextmanager
def capture(name, only):
    path = pathlib.Path("/run") / name
    command = ["dumpcap", "-q", "-P", "-B", "64", "-i", "lo", "-f", only, "-w", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as dumpcap:
        try:
            while not dumpcap.stderr.readline().startswith("File:"):
                assert dumpcap.poll() is None, "dumpcap did not start"
            yield
            time.sleep(2)  # it takes packets from the kernel in batches
        finally:
            dumpcap.terminate()
            dumpcap.communicate()
    shutil.copy(path, os.environ["LAB_OUT"])


def workload(top, version):
    """As many kinds of operation as Linux's client can be made to send."""
    (top / "d/e").mkdir(parents=True)
    for size in 1, 4099, 30_001:
        with open(top / f"f{size}", "wb") as file:
            file.write(os.urandom(size))
            file.flush()
            os.fsync(file.fileno())
        with open(os.open(top / f"f{size}", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            assert len(file.read(size + 2)) == size
    for i in range(40):
        (top / f"d/entry{i}").touch(exist_ok=False)
    (top / "link").symlink_to("t" * 3999)
    (EXPORT / top.name / "theirs").symlink_to("target")
    assert os.readlink(top / "theirs") == "target"
    os.mknod(top / "null", 0o20600, os.makedev(1, 3))
    os.link(top / "f1", top / "twin")
    os.rename(top / "twin", top / "d/moved")
    os.chmod(top / "f1", 0o600)
    os.truncate(top / "f4099", 100)
    os.statvfs(top)
    assert len(os.listdir(top / "d")) == 42
    if version != "3":
        with open(top / "f1", "r+b") as both, open(top / "f1", "rb") as reader:
            fcntl.lockf(both, fcntl.LOCK_EX)
            fcntl.lockf(both, fcntl.LOCK_UN)
            os.lockf(reader.fileno(), os.F_TEST, 1)
    if version == "4.2":
        os.setxattr(top / "f1", "user.key", b"value")
        os.setxattr(EXPORT / top.name / "f1", "user.other", b"other")
        assert os.getxattr(top / "f1", "user.other") == b"other"
        os.listxattr(top / "f1")
        os.removexattr(top / "f1", "user.key")
        with open(top / "f30001", "r+b") as source, open(top / "copy", "wb") as target:
            os.posix_fallocate(source.fileno(), 0, 50_000)
            run("fallocate", "--punch-hole", "--offset=4096", "--length=8192", source.name)
            os.lseek(source.fileno(), 0, os.SEEK_HOLE)
            os.copy_file_range(source.fileno(), target.fileno(), 1000, 0, 0)
    shutil.rmtree(top / "d")


def use_linux_client(transport, versions):
    mount = pathlib.Path("/run/captured")
    mount.mkdir(exist_ok=True)
    for version in versions:
        path = EXPORT if version == "3" else "/"
        run("mount", "-t", "nfs", "-o", f"vers={version},{transport},nolock", f"{SIW}:{path}", mount)
        try:
            workload(mount / f"{transport[6:9]}{version}", version)
        finally:
            run("umount", mount)


with capture("linux-rdma.pcap", "tcp port 20049"):
    use_linux_client("proto=rdma,port=20049", ["3", "4.1"])

# On TCP each message is whole, so that positions in it can be compared.
with capture("linux-nfs4.pcap", "tcp port 2049"):
    use_linux_client("proto=tcp", ["4.0", "4.1", "4.2"])

with capture("ours-nfs.pcap", "tcp port 20049"):
    pathlib.Path("/run/data").write_bytes(os.urandom(100_001))
    run(NFS3CP, "-o", "fabric=iwarp", "/run/data", f"{SIW}:{EXPORT}/data")
    run(NFS3CP, "-o", "fabric=iwarp", f"{SIW}:{EXPORT}/data", "/run/data")

with capture("ours-ping.pcap", "tcp port 20050"), listener("127.0.0.1", "credits=20,max_message=1M", 20050) as address:
    run(RPCPING, "-c", 1, "-o", "credits=24", "--op", "echo", "--size", 70_001, address)
    attempt(RPCPING, "-c", 1, "-o", "credits=24", "--op", "write", "--size", "1M", address)

with capture("ours-long.pcap", "tcp and host 127.0.0.2"):
    run(BUILD / "test/core-tests", "a second eligible item*", FABRIC="iwarp", HOST="127.0.0.2")
