"""What the benchmark compares."""

import itertools
import json
import math
import os
import pathlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator

from contest import BUILD, RPCPING, Contestant, Round, Row, Setup, listener, peer, run

import records
from records import nfs3, words

MIB = 1 << 20
# A NULL call and its reply, with their record marks.
CALL, REPLY = 44, 28
NULL = words(0, 0, 2, records.NFS, 3, 0, 0, 0, 0, 0)
CRC_CHOICES = ("crc=off", "`crc=off`"), ("", "with CRC")
RPCPING_WRITE = words(0, 0, 2, 0x20049001, 1, 2, 0, 0, 0, 0)


def ping(setup: Setup, op: str = "null", size: int = 0, depth: int = 1, options: str = "") -> Contestant:
    return Contestant(
        lambda port: Round.of(RPCPING, "--json", "-W", 60, "--duration", setup.seconds, "--op", op, "--size", size,
                              "--depth", depth, "-o", f"fabric={setup.fabric},{options}", f"[{setup.host}]:{port}"),
        listener(setup, options))


def raw(setup: Setup, out: int, in_: int, batch: int = 1) -> Contestant:
    shape = {"host": setup.host, "out": out, "in": in_, "batch": batch}
    return Contestant(lambda port: Round.of(*peer("raw", port=port, seconds=setup.seconds, **shape)), peer("serve-raw", **shape))


def replay(setup: Setup, head: bytes, options: str = "", port: int = 0, server: str = "", **shape: object) -> Contestant:
    """Against rdma_rpcping's listener with the options `server`, unless there is a `port`."""
    options = options if options == "tcp" else f"fabric={setup.fabric},{options}"
    return Contestant(
        lambda own: Round.of(*peer("replay", host=setup.host, port=port or own, seconds=setup.seconds, head=head.hex(),
                                   options=options, **shape)),
        None if port else listener(setup, server))


def rpcgen(setup: Setup, work: str, goal: float | None, op: str = "null", size: int = 0, threads: int = 1, options: str = "",
           under: tuple[str, ...] = (), busy: int = 0) -> Row:
    def contestant(how: str) -> Contestant:
        shared = {"host": setup.host, "options": how}
        return Contestant(
            lambda port: Round.of(*under, *peer("rpcgen", port=port, seconds=setup.seconds, op=op, size=size, threads=threads, **shared)),
            [*under, *peer("serve-rpcgen", **shared)])

    return Row(f"rpcgen: {work}", "libtirpc", contestant(f"fabric={setup.fabric},{options}"), contestant("tcp"), goal=goal, busy=busy)


def small_write(setup: Setup, size: int, options: str = "", **shape: object) -> Contestant:
    return replay(setup, RPCPING_WRITE + words(size, 0, 0, size), options, out=size, **shape)


def built_in(setup: Setup) -> Iterator[Row]:
    yield Row("NULL", "raw TCP", ping(setup), raw(setup, CALL, REPLY), "time", goal=1.2)
    yield Row("NULL, 32 in flight", "raw TCP, batches of 32", ping(setup, depth=32), raw(setup, CALL, REPLY, 32), goal=0.5)
    for (options, name), goal in zip(CRC_CHOICES, (0.9, 0.7)):
        yield Row(f"1 MiB read, {name}", "raw TCP", ping(setup, "read", MIB, options=options), raw(setup, CALL, MIB), goal=goal)
        yield Row(f"1 MiB write, {name}", "raw TCP", ping(setup, "write", MIB, options=options), raw(setup, MIB, REPLY), goal=goal)
    for name, op, size in ("NULL", "null", 0), ("100 bytes", "write", 100):
        yield rpcgen(setup, name, 6, op, size)
        yield rpcgen(setup, f"{name}, `spin_us=0`", 1, op, size, options="spin_us=0")
        yield rpcgen(setup, f"{name}, on one core", 1, op, size, under=("taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))))
        yield rpcgen(setup, f"{name}, 16 threads", 5, op, size, threads=16)
    for busy, name in (1, "1 busy process"), (2, "2 busy processes"), (4, "4 busy processes"):
        yield rpcgen(setup, f"NULL, {name} a core", 0.9, busy=busy)
    for (options, name), goal in zip(CRC_CHOICES, (1.5, None)):
        for op in "read", "write":
            yield rpcgen(setup, f"1 MiB {op}, {name}", goal, op, MIB, options=options)
    # Each connection first goes once through its receive buffers, whose pages are new.
    many, few = (replay(setup, NULL, connections=count, warm_up=80) for count in (1000, 100))
    yield Row("NULL on 1,000 connections", "ours on 100", many, few, "time", goal=1.3, max_rounds=7)
    yield Row("10 MiB read, by the byte", "ours at 1 MiB", ping(setup, "read", 10 * MIB), ping(setup, "read", MIB), "time", 10, goal=1.3)


def bouncing(setup: Setup) -> Iterator[Row]:
    for size in 2 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10:
        in_place, copied = (small_write(setup, size, f"inline=1K,reply_size=0,bounce={bounce}", announce="no") for bounce in ("off", "on"))
        yield Row(f"{size >> 10} KiB, not announced, in place", "copied", in_place, copied)


def links(setup: Setup) -> Iterator[Row]:
    """Each of two loopback addresses stands for a link of 400 Mbit/s."""
    if socket.if_nameindex() != [(1, "lo")]:
        raise SystemExit("links slows the loopback device down, so run it under tools/sandbox")

    def reader(options: str) -> Contestant:
        return Contestant(
            lambda port: Round.of(RPCPING, "--json", "--duration", max(setup.seconds, 1), "--op", "read", "--size", MIB,
                                  "--depth", 8, "-o", f"fabric=iwarp,{options}", f"127.0.0.1:{port}"),
            [RPCPING, "--listen", "0.0.0.0:0", "--json", "--duration", 1800, "-o", "fabric=iwarp"])

    run("tc", "qdisc", "add", "dev", "lo", "root", "handle", "1:", "htb")
    try:
        for link in 1, 2:
            run("tc", "class", "add", "dev", "lo", "classid", f"1:{link}", "htb", "rate", "400mbit", "burst", "128k", "cburst", "128k")
            run("tc", "filter", "add", "dev", "lo", "u32", "match", "ip", "src", f"127.0.0.{link}", "flowid", f"1:{link}")
        yield Row("1 MiB read, 8 in flight, on two links of 400 Mbit/s", "ours on one",
                  reader("bind=127.0.0.1+127.0.0.2,addresses=127.0.0.2"), reader("nconnect=2"), goal=1.8, max_rounds=3)
    finally:
        run("tc", "qdisc", "delete", "dev", "lo", "root")


def nfs_calls(setup: Setup, mount_port: int, nfs_port: int, export: pathlib.Path, size: int) -> dict[str, tuple[bytes, dict[str, int]]]:
    """A READ and a WRITE of the file `bench` in `export`, each with its payload."""
    with socket.create_connection((setup.host, mount_port)) as connected:
        root = records.mount(records.Peer(connected), export)
    with socket.create_connection((setup.host, nfs_port)) as connected:
        handle = records.lookup3(records.Peer(connected), root, b"bench")
    return {"READ": (nfs3(6, handle + words(0, 0, size)), {"in": size}),
            "WRITE": (nfs3(7, handle + words(0, 0, size, 0, size)), {"out": size})}


def ganesha(setup: Setup) -> Iterator[Row]:
    import servers

    with tempfile.TemporaryDirectory(dir="/run") as home:
        server = servers.Ganesha(pathlib.Path(home), setup.host)
        (server.home / "open/bench").write_bytes(bytes(MIB))
        server.start(f"fabric={setup.fabric},crc=off")  # so that the client decides
        try:
            for name, (head, shape) in nfs_calls(setup, servers.MOUNT_PORT, servers.NFS_PORT, server.home / "open", MIB).items():
                for options, label in CRC_CHOICES:
                    ours, theirs = replay(setup, head, options, 20049, **shape), replay(setup, head, "tcp", servers.NFS_PORT, **shape)
                    ours.server = theirs.server = server.process.pid
                    yield Row(f"Ganesha: 1 MiB {name}, {label}", "its own TCP", ours, theirs, goal=1)
            for (size, label, goal), op in itertools.product(((4096, "4 KiB", 1.2), (MIB, "1 MiB", 0.9)), ("read", "write")):
                command = peer("libnfs", host=setup.host, export=server.home / "open", op=op, size=size, seconds=setup.seconds)
                moved = [BUILD / "tools/run/rpcrdma-run", "-o", f"fabric={setup.fabric},crc=off,fallback=off", *command]
                yield Row(f"libnfs: {label} {op}, `crc=off`", "libnfs on TCP", Contestant(lambda _: Round.of(*moved), server.process.pid),
                          Contestant(lambda _: Round.of(*command), server.process.pid), goal=goal)
        finally:
            server.kill()


def run_ib_send_lat(setup: Setup) -> list[str]:
    """The columns of its report."""
    command = ["ib_send_lat", "--rdma_cm", "--size=68", "--iters=1000", "--CPU-freq"]
    with subprocess.Popen(setup.there(" ".join(["timeout", "300", *command])), stdout=subprocess.DEVNULL):
        for _ in range(30):
            time.sleep(1)
            done = subprocess.run([*command, setup.host], capture_output=True, text=True, check=False)
            if done.returncode == 0:
                break
    return next(line.split() for line in done.stdout.splitlines() if line.split()[:2] == ["68", "1000"])


def ib_send_lat(setup: Setup) -> Round:
    for _ in range(10):
        figures = run_ib_send_lat(setup)
        typical, mean, p99 = (2 * float(figures[column]) for column in (4, 5, 7))
        # It prints "inf" when noise has spoilt the calibration of its clock.
        if math.isfinite(mean):
            return Round(1e6 / mean, typical, p99)
    raise RuntimeError("ib_send_lat cannot calibrate its clock")


def verbs(setup: Setup) -> Iterator[Row]:
    baseline = Contestant(lambda _: ib_send_lat(setup))
    yield Row("Verbs: NULL", "twice `ib_send_lat`", ping(setup), baseline, "time", goal=1.5)
    # ib_send_lat never sleeps.
    spin = "spin_us=5000"
    yield Row(f"Verbs: NULL, `{spin}`", "twice `ib_send_lat`", ping(setup, options=spin), baseline, "time", goal=1.1)
    yield Row("Verbs: 100 bytes, with a Reply chunk", "our NULL", small_write(setup, 100, f"{spin},extensions=off", server=spin),
              replay(setup, NULL, spin, server=spin), "time", goal=1.3)


def fio(setup: Setup, file: pathlib.Path, op: str, size: int, depth: int) -> Round:
    report = json.loads(run("fio", "--name=bench", f"--filename={file}", f"--rw={op}", f"--bs={size}", f"--iodepth={depth}",
                            "--direct=1", "--ioengine=libaio", "--time_based", "--invalidate=0", "--thread", "--output-format=json",
                            f"--runtime={setup.seconds * 1000:.0f}ms"))["jobs"][0][op]
    percentiles = report["clat_ns"]["percentile"]
    return Round(report["iops"], percentiles["50.000000"] / 1000, percentiles["99.000000"] / 1000)


def linux(setup: Setup, export: pathlib.Path) -> Iterator[Row]:
    with socket.create_connection((setup.host, 111)) as connected:
        mount_port = records.word(records.Peer(connected).results_of(records.call(words(records.MOUNT, 3, 6, 0), 3, 100000, 2)), 0)
    with tempfile.TemporaryDirectory() as mount:
        run("mount", "-t", "nfs", "-o", "vers=3,proto=rdma,port=20049,nolock", f"{setup.host}:{export}", mount)
        file = pathlib.Path(mount, "bench")
        try:
            with file.open("xb") as new:
                new.write(bytes(16 * MIB))
            for size, depth, label, goal in (4096, 16, "4 KiB {}, 16 in flight", 1.2), (MIB, 1, "1 MiB {}", 1):
                for name, (head, shape) in nfs_calls(setup, mount_port, 2049, export, size).items():
                    yield Row(f"Linux's server: {label.format(name)}", "Linux's client", replay(setup, head, port=20049, depth=depth, **shape),
                              Contestant(lambda _: fio(setup, file, name.lower(), size, depth)), goal=goal)
            file.unlink()
        finally:
            run("umount", mount)
