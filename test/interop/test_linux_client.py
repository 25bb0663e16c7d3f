"""Linux's NFS client against the gateway, in front of this host's NFS server."""

import json
import os
import pathlib
import re
import signal
import subprocess
import tempfile
import unittest

from programs import BUILD, run
from test_linux_server import EXPORT, ROUTES

GATEWAY = BUILD / "tools/gateway/rpcrdma-gateway"


class LinuxClient(unittest.TestCase):
    def exercise(self, here, there):
        """Both paths name one directory: `here` through the mount."""
        for size in 1, 4097, 100_001, 3_000_003:
            data = os.urandom(size)
            (here / f"out{size}").write_bytes(data)
            self.assertTrue((there / f"out{size}").read_bytes() == data)
            (there / f"in{size}").write_bytes(data)
            self.assertTrue((here / f"in{size}").read_bytes() == data)
        # An odd count makes the client add a segment that all its calls share.
        with open(os.open(here / "in100001", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            self.assertTrue(file.read(9001) + file.read(9002) == (there / "in100001").read_bytes()[:18003])

        (here / "mine").symlink_to("m" * 4001)
        (there / "theirs").symlink_to("t" * 4002)
        self.assertEqual((os.readlink(there / "mine"), os.readlink(here / "theirs")), ("m" * 4001, "t" * 4002))
        (there / "many").mkdir()
        for i in range(300):
            (there / f"many/{i}").touch()
        self.assertCountEqual(os.listdir(here / "many"), map(str, range(300)))

    def mount_and_exercise(self, host, port, version):
        root = EXPORT if version == "3" else "/"
        options = f"vers={version},proto=rdma,port={port},nolock,soft,retry=0,lookupcache=none"
        with tempfile.TemporaryDirectory(dir=EXPORT) as there:
            mount = pathlib.Path(tempfile.mkdtemp())
            run("mount", "-t", "nfs", "-o", options, f"{host}:{root}", mount)
            try:
                self.exercise(mount / pathlib.Path(there).name, pathlib.Path(there))
            finally:
                run("umount", mount)
                mount.rmdir()

    def test_files_links_and_directories(self):
        self.assertTrue(ROUTES)
        for (host, fabric), version in ((route, v) for route in ROUTES for v in ("3", "4.0", "4.2")):
            command = [GATEWAY, "--listen", f"rdma://{host}:0", "--to", "tcp://127.0.0.1"]
            command += ["-o", f"fabric={fabric},allow={host}"]
            with self.subTest(host=host, fabric=fabric, version=version), \
                    subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as gateway:
                try:
                    self.mount_and_exercise(host, re.search(r":(\d+) ", gateway.stdout.readline())[1], version)
                    gateway.send_signal(signal.SIGUSR1)
                    counters = json.loads(gateway.stdout.readline())["counters"]
                finally:
                    gateway.terminate()
                self.assertGreater(counters["read_chunk_bytes"], 3_100_000)
                self.assertGreater(counters["write_chunk_bytes"], 3_100_000)
                self.assertGreater(counters["long_reply_bytes"], 4002)
                self.assertEqual(counters["errors_sent"] + counters["dropped_malformed"], 0)
