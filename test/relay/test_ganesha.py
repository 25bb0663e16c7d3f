"""An unmodified ganesha.nfsd, with the module and behind the gateway, on the built-in fabric."""

import contextlib
import fcntl
import filecmp
import os
import re
import select
import signal
import socket
import struct
import unittest

import ganesha_costs
from programs import BUILD, RPCPING, attempt, run
from rdma_client import HAS_RUN, NO_REPLY, OPTIONS
from records import NFS, call, lookup3, mount, nfs3, opaque, under_gss, word, words
from servers import ALTERED_NTIRPC, MODULE, MOUNT_PORT, NFS_PORT, Case, add_addresses, ganesha_version, wait_for

TRUSTED, STRANGER = "192.0.2.1", "192.0.2.2"
RDMA_PORT = 20049
GETATTR, SETATTR, READ, WRITE, REMOVE, FSINFO = 1, 2, 6, 7, 12, 19
NFS3_OK, NFS3ERR_NOENT = 0, 2


def setUpModule():
    # On a host without an IPv6 address, Ganesha 4.3 ignores a Bind_Addr of IPv4.
    add_addresses(TRUSTED, STRANGER, "2001:db8::1")


def pings(host):
    return attempt(RPCPING, "-c", 1, "-W", 60, host).returncode == 0


def altered(how):
    return {"module": f"{MODULE}:{ALTERED_NTIRPC}", "environment": {f"RPCRDMA_TEST_{how}": "1"}}


class GaneshaCase(Case):
    def handle_of(self, export, host="127.0.0.1"):
        client = self.connect(MOUNT_PORT, host, source=(host, 900))
        handle = mount(client, export)
        client.reset()
        return handle

    def routes(self):
        """The ports of the module and of a gateway."""
        return RDMA_PORT, self.gateway("rdma://127.0.0.1:0", f"tcp://127.0.0.1:{NFS_PORT}", OPTIONS).port

    def operate(self, client, arguments):
        """The status and the results of one operation of NFSv4.1."""
        results = client.results_of(call(words(0, 1, 1) + arguments, 1, NFS, 4))
        return word(results, 0), results[20:]

    def create_session(self, client, owner, flags=0):
        exchange_id, create_session = 42, 43
        client_and_sequence = self.operate(client, words(exchange_id, 0, 0) + opaque(owner) + words(0, 0, 0))[1][:12]
        channel = words(0, 4000, 4000, 4000, 8, 8, 0)
        status, session = self.operate(
            client, words(create_session) + client_and_sequence + words(flags) + 2 * channel + words(0x4000_0000, 1, 0)
        )
        self.assertEqual(status, 0)
        return session

    def make_it_close(self, idle, *busy):
        """With RPC_Idle_Timeout_S. libntirpc looks for idle connections after 1,024 events."""

        def has_closed():
            for _ in range(200):
                for client in busy:
                    client.results_of(nfs3(0, b""))
            return select.select([idle.socket], [], [], 0)[0]

        wait_for(has_closed, "the idle connection to be closed")
        self.assertTrue(idle.ends())

    @contextlib.contextmanager
    def lease_on(self, path):
        """A thread of Ganesha's that opens the file waits. Yields a function that waits for that."""
        self.addCleanup(signal.signal, signal.SIGIO, signal.signal(signal.SIGIO, signal.SIG_IGN))
        with path.open() as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            yield lambda: wait_for(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK,
                                   "Ganesha to open the file")

    def answer(self, port, message, **how):
        """All of the reply but its XID."""
        client = self.connect(port, **how)
        client.send(message)
        return client.receive()[4:]


class Serving(GaneshaCase):
    def test_nfs_cp_copies_256_mib_each_way(self):
        ganesha = self.ganesha().start("")
        front = self.front(RDMA_PORT)
        original, back = ganesha.home / "original", ganesha.home / "back"
        size = 256 << 20
        with original.open("wb") as file:
            for _ in range(size >> 20):
                file.write(os.urandom(1 << 20))
        url = f"nfs://127.0.0.1{ganesha.home}/open/copy?version=3&nfsport={front.port}&mountport={MOUNT_PORT}"
        run("nfs-cp", original, url)
        run("nfs-cp", url, back)
        for copy in ganesha.home / "open/copy", back:
            self.assertTrue(filecmp.cmp(original, copy, shallow=False))
        counters = front.counters()
        self.assertEqual((counters["read_chunk_bytes"], counters["write_chunk_bytes"]), (size, size))

    def test_nfs_calls_and_replies_stay_off_the_socket_pair(self):
        counter, environment = self.shared_file()
        preloaded = f"{BUILD}/test/relay/socket-pair-bytes.so:{MODULE}"
        ganesha = self.ganesha().start("", module=preloaded, environment=environment)
        ganesha.logged(r"rpcrdma: NFS calls take the fast route, in memory \(libntirpc \d")
        (file := ganesha.home / "open/file").touch()
        client = self.connect(self.front(RDMA_PORT).port)
        handle = lookup3(client, self.handle_of(file.parent), b"file")
        putrootfh, lookup, read, write, getfh = 24, 15, 25, 38, 10
        path = words(putrootfh, lookup) + opaque(b"open") + words(lookup) + opaque(b"file")
        stateid_and_offset = bytes(24)

        def compound(count, operations):
            return call(words(0, 0, 3 + count) + path + operations, 1, NFS, 4)

        def results_and_bytes_on_the_pair(message):
            (before,) = struct.unpack_from("q", counter)
            results = client.results_of(message)
            self.assertEqual(word(results, 0), NFS3_OK)
            return results, struct.unpack_from("q", counter)[0] - before

        client.send(call(bytes(5000)))  # of another program, which does take the socket pair
        client.receive()
        self.assertGreater(struct.unpack_from("q", counter)[0], 5000)

        # Around the size of the part that is decoded in place, and with every length of padding.
        for size in *range(1850, 2000, 13), 1_000_001:
            for version in 3, 4:
                data = os.urandom(size)
                if version == 3:
                    put = nfs3(WRITE, handle + words(0, 0, size, 2) + opaque(data))
                    get = nfs3(READ, handle + words(0, 0, size))
                else:
                    put = compound(2, words(write) + stateid_and_offset + words(2) + opaque(data) + words(getfh))
                    get = compound(2, words(read) + stateid_and_offset + words(size, getfh))
                with self.subTest(size=size, version=version):
                    _, passed = results_and_bytes_on_the_pair(put)
                    self.assertTrue(file.read_bytes() == data)
                    self.assertEqual(passed, 0)
                    results, passed = results_and_bytes_on_the_pair(get)
                    self.assertTrue(opaque(data) in results)
                    self.assertEqual(passed, 0)

    def test_replies_are_those_of_tcp(self):
        ganesha = self.ganesha().start("")
        for name in range(200):
            (ganesha.home / f"open/{name}").symlink_to("target" * (1 + name))
        root, port = self.handle_of(ganesha.home / "open"), self.front(RDMA_PORT).port
        link = lookup3(self.connect(NFS_PORT), root, b"199")
        lookup, access, readlink, readdir, readdirplus, pathconf, no_such_procedure = 3, 4, 5, 16, 17, 20, 22
        for procedure, arguments in (
            (0, b""), (GETATTR, root), (GETATTR, words(64)), (lookup, root + opaque(b"none")), (access, root + words(63)),
            (readlink, link), (readdir, root + bytes(16) + words(4000)), (FSINFO, root), (pathconf, root),
            (readdirplus, root + bytes(16) + words(60_000, 60_000)), (no_such_procedure, b""),
        ):
            with self.subTest(procedure):
                self.answer(NFS_PORT, message := nfs3(procedure, arguments))  # the first may change a time of access
                self.assertEqual(self.answer(port, message), self.answer(NFS_PORT, message))

    def test_unusual_writes_end_as_they_do_on_tcp(self):
        ganesha = self.ganesha().start("")
        (file := ganesha.home / "open/file").touch()
        handle, port = lookup3(self.connect(NFS_PORT), self.handle_of(file.parent), b"file"), self.front(RDMA_PORT).port
        putrootfh, lookup, write = 24, 15, 38
        path = words(putrootfh, lookup) + opaque(b"open") + words(lookup) + opaque(b"file")
        data = os.urandom(9001)

        def write4(start, end):
            return words(write) + bytes(16) + words(0, start, 2) + opaque(data[start:end])

        for name, message, written in (
            ("empty", nfs3(WRITE, handle + words(0, 0, 0, 2, 0)), b""),
            ("cut short", nfs3(WRITE, handle + words(0, 0, 9000, 2, 9000) + data[:8996]), b""),
            ("4 GiB claimed", nfs3(WRITE, handle + words(0, 0, 8, 2, 0xFFFF_FFFD) + data[:8]), b""),
            ("three in one", call(words(0, 0, 6) + path + write4(0, 5) + write4(5, 4000) + write4(4000, 9001),
                                  1, NFS, 4), data),
        ):
            with self.subTest(name):
                outcomes = []
                for each in port, NFS_PORT:
                    file.write_bytes(b"")
                    outcomes.append(self.answer(each, message)[:24])  # as far as the status
                    self.assertTrue(file.read_bytes() == written)
                self.assertEqual(*outcomes)

    def test_ganesha_closes_only_the_connections_that_are_idle(self):
        self.ganesha(core="RPC_Idle_Timeout_S = 2;").start(OPTIONS)
        busy, idle, tcp = self.connect_rdma(RDMA_PORT), self.connect_rdma(RDMA_PORT), self.connect(NFS_PORT)
        for client in busy, idle:
            client.results_of(nfs3(0, b""))
        self.make_it_close(idle, busy, tcp)
        busy.results_of(nfs3(0, b""))

    def test_system_calls_for_a_getattr(self):
        ours, on_tcp = ganesha_costs.system_calls_per_getattr()
        print(f"\n{ours:.1f} system calls for a GETATTR through the module, {on_tcp:.1f} on Ganesha's own TCP")
        self.assertLessEqual(ours, 11.5)  # 9, and by chance a futex for a contended lock

    def test_calls_that_ganesha_has_not_read_when_their_client_leaves_never_run(self):
        ganesha = self.ganesha(core="RPC_Ioq_ThrdMax = 8;").start(OPTIONS)
        for name in "leased", "spared":
            (ganesha.home / "open" / name).touch()
        root, client = self.handle_of(ganesha.home / "open"), self.connect_rdma(RDMA_PORT)
        read = lookup3(client, root, b"leased") + words(0, 0, 1)
        client.send(nfs3(0, b""), flags=NO_REPLY)  # which spares no later call
        self.assertEqual(client.receive(), HAS_RUN)
        before = ganesha.descriptors()
        with self.lease_on(ganesha.home / "open/leased") as wait_for_ganesha:
            client.send(*(nfs3(READ, read) for _ in range(50)), nfs3(REMOVE, root + opaque(b"spared")))
            wait_for_ganesha()
            client.reset()
            wait_for(lambda: ganesha.descriptors() < before, "the connection to go")
        wait_for(lambda: ganesha.descriptors() <= before - 2, "the socket pair to go")  # the file stays open
        self.assertTrue((ganesha.home / "open/spared").exists())

    def test_a_batched_call_runs_although_its_client_has_left(self):
        ganesha = self.ganesha().start(OPTIONS, **altered("SLOW_DECODE"))
        (file := ganesha.home / "open/file").touch()
        root, client = self.handle_of(file.parent), self.connect_rdma(RDMA_PORT)
        client.send(nfs3(REMOVE, root + opaque(b"file")), flags=NO_REPLY)
        self.assertEqual(client.receive(), HAS_RUN)
        client.reset()
        wait_for(lambda: not file.exists(), "the call to run", 20)

    def test_a_transport_that_is_not_new_costs_only_that_connection(self):
        for how in "STALE_TRANSPORT", "HALF_MADE":
            with self.subTest(how):
                ganesha = self.ganesha().start(OPTIONS, **altered(how))
                (client := self.connect_rdma(RDMA_PORT)).send(nfs3(0, b""))
                self.assertTrue(client.ends())
                ganesha.logged("no new transport")
                self.connect(NFS_PORT).results_of(nfs3(0, b""))
                ganesha.process.terminate()
                self.assertEqual(ganesha.process.wait(60), 0)

    def test_a_client_that_leaves_amid_its_writes(self):
        ganesha = self.ganesha().start("")
        (file := ganesha.home / "open/file").touch()
        port = self.front(RDMA_PORT).port
        handle = lookup3(self.connect(port), self.handle_of(file.parent), b"file")
        data = os.urandom(1 << 20)
        for _ in range(20):
            client = self.connect(port)
            client.results_of(nfs3(0, b""))
            client.send(*(nfs3(WRITE, handle + words(0, 0, len(data), 0) + opaque(data)) for _ in range(8)),
                        *(nfs3(READ, handle + words(0, 0, len(data))) for _ in range(8)))
            client.socket.recv(1)
            client.reset()
        self.assertTrue(self.connect(port).results_of(nfs3(READ, handle + words(0, 0, len(data)))).endswith(data))

    def test_export_rules_hold_as_they_do_over_tcp(self):
        ganesha = self.ganesha(TRUSTED).start("")
        getattr_ = nfs3(GETATTR, self.handle_of(ganesha.home / "private", TRUSTED))
        for host, admitted in (TRUSTED, True), (STRANGER, False):
            over_rdma = self.answer(self.front(RDMA_PORT, host=host).port, getattr_)
            self.assertEqual(over_rdma, self.answer(NFS_PORT, getattr_, host=host))
            self.assertEqual(over_rdma.startswith(words(1, 0, 0, 0, 0, NFS3_OK)), admitted)

    def test_clients_are_privileged_only_when_told(self):
        for options in "", "resvport":
            ganesha = self.ganesha().start(options)
            answer = self.answer(self.front(RDMA_PORT).port, nfs3(GETATTR, self.handle_of(ganesha.home / "privileged")))
            self.assertEqual(answer.startswith(words(1, 0, 0, 0, 0, NFS3_OK)), bool(options))
            ganesha.kill()

    def test_a_resent_remove_succeeds(self):
        ganesha = self.ganesha().start("")
        export = ganesha.home / "open"
        directory = self.handle_of(export)
        gateway = self.gateway("rdma://127.0.0.1:0", f"tcp://127.0.0.1:{NFS_PORT}")
        for port in RDMA_PORT, gateway.port:
            front = self.front(port)
            for noticed in True, False:
                with self.subTest(port=port, noticed=noticed):
                    (file := export / f"{port}{noticed}").touch()
                    arguments = directory + opaque(file.name.encode())
                    first = self.connect(front.port)
                    first.send(remove := nfs3(REMOVE, arguments))
                    first.socket.recv(1, socket.MSG_PEEK)
                    self.assertFalse(file.exists())
                    if noticed:
                        first.reset()
                    second = self.connect(front.port)
                    self.assertEqual(word(second.results_of(remove), 0), NFS3_OK)
                    self.assertEqual(word(second.results_of(nfs3(REMOVE, arguments)), 0), NFS3ERR_NOENT)

    def test_create_session_grants_the_backchannel(self):
        conn_back_chan = 2
        self.ganesha().start("")
        session = self.create_session(self.connect(self.front(RDMA_PORT).port), b"client", conn_back_chan)
        self.assertTrue(word(session, 5) & conn_back_chan)

    def test_connections_leave_no_descriptor_behind(self):
        descriptors = f"/proc/{self.ganesha().start('').process.pid}/fd"
        front = self.front(RDMA_PORT)
        before = len(os.listdir(descriptors))
        for _ in range(50):
            client = self.connect(front.port)
            client.results_of(nfs3(0, b""))
            client.reset()
        wait_for(lambda: len(os.listdir(descriptors)) <= before, "the descriptors to be closed")


@unittest.skipIf(ganesha_version() < 6, "Ganesha 4 does none of this")
class Version6(GaneshaCase):
    def test_the_connection_manager_refuses_whom_it_refuses_on_tcp(self):
        """Without a cluster that drains its other servers, it admits only loopback clients."""
        # With an idle timeout, a keep-alive record could get the client refused by chance.
        ganesha = self.ganesha(core="Enable_Connection_Manager = true; RPC_Idle_Timeout_S = 0;").start(OPTIONS)
        (file := ganesha.home / "open/file").touch()
        remove = nfs3(REMOVE, self.handle_of(file.parent) + opaque(b"file"))
        for client in self.connect(NFS_PORT, source=(STRANGER, 0)), self.connect_rdma(RDMA_PORT, STRANGER):
            client.send(remove)
            self.assertTrue(client.ends())
        self.assertTrue(file.exists())
        self.assertEqual(word(self.connect_rdma(RDMA_PORT).results_of(remove), 0), NFS3_OK)

    def test_a_resend_waits_for_a_call_whose_connection_ganesha_has_closed(self):
        ganesha = self.ganesha(core="RPC_Idle_Timeout_S = 2;").start(OPTIONS)
        (file := ganesha.home / "open/file").write_text("data")
        root, first = self.handle_of(file.parent), self.connect_rdma(RDMA_PORT)
        size_0, only_at_this_ctime = words(0, 0, 0, 1, 0, 0, 0, 0), words(1, *divmod(file.stat().st_ctime_ns, 10**9))
        truncate = nfs3(SETATTR, lookup3(first, root, b"file") + size_0 + only_at_this_ctime)
        same_xid, other = nfs3(0, b"", word(truncate, 0)), nfs3(0, b"")
        with self.lease_on(file) as wait_for_ganesha:
            first.send(truncate)
            wait_for_ganesha()
            self.make_it_close(first, self.connect(NFS_PORT))
            (second := self.connect_rdma(RDMA_PORT)).send(same_xid)
            for _ in range(20):
                second.send(other)
                self.assertEqual(word(second.receive(), 0), word(other, 0))
        self.assertEqual(word(second.receive(), 0), word(truncate, 0))
        self.assertEqual(file.read_text(), "")
        self.assertEqual(word(second.results_of(truncate), 0), NFS3_OK)  # a second run would fail on the ctime

    def test_proxy_needs_haproxy_hosts_and_then_export_rules_hold(self):
        gateway = self.gateway("rdma://127.0.0.1:0", f"tcp://127.0.0.1:{NFS_PORT}", f"{OPTIONS},proxy,allow=any")

        def answer(source):
            (client := self.connect_rdma(gateway.port, source)).send(getattr_)
            return client.receive()[4:]

        ganesha = self.ganesha(TRUSTED).start()
        getattr_ = nfs3(GETATTR, self.handle_of(ganesha.home / "private", TRUSTED))
        reply_, denied, auth_error, auth_failed = 1, 1, 1, 7
        self.assertEqual(answer(TRUSTED), words(reply_, denied, auth_error, auth_failed))
        ganesha.logged("HAProxy connection from .*127.0.0.1.* rejected")
        ganesha.kill()

        ganesha = self.ganesha(TRUSTED, core="HAProxy_Hosts = 127.0.0.1;").start()
        getattr_ = nfs3(GETATTR, self.handle_of(ganesha.home / "private", TRUSTED))
        for host, admitted in (TRUSTED, True), (STRANGER, False):
            self.assertEqual(answer(host), self.answer(NFS_PORT, getattr_, host=host))
            self.assertEqual(answer(host).startswith(words(1, 0, 0, 0, 0, NFS3_OK)), admitted)


class Clients(GaneshaCase):
    """Several connections of one host, through the module and through the gateway."""

    def setUp(self):
        self.server = self.ganesha().start(OPTIONS)
        self.export = self.server.home / "open"
        self.root = self.handle_of(self.export)

    def create(self, name):
        (self.export / name).touch()
        return lookup3(self.connect(NFS_PORT), self.root, name.encode())

    def test_a_second_run_with_the_same_xids_writes_its_own_data(self):
        for port in self.routes():
            handle = self.create(str(port))
            for run_ in b"1", b"2":
                data = bytes(1000) + run_ * 24
                client = self.connect_rdma(port)
                client.results_of(nfs3(WRITE, handle + words(0, 0, len(data), 2) + opaque(data), xid=1))
                client.reset()
                self.assertEqual((self.export / str(port)).read_bytes(), data)

    def test_a_resent_remove_succeeds_after_many_calls_of_another_connection(self):
        for port in self.routes():
            self.create("doomed")
            first, busy = self.connect_rdma(port), self.connect_rdma(port)
            self.assertEqual(word(first.results_of(remove := nfs3(REMOVE, self.root + opaque(b"doomed"))), 0), NFS3_OK)
            first.reset()
            for _ in range(2000):
                busy.results_of(nfs3(REMOVE, self.root + opaque(b"none")))
            self.assertEqual(word(self.connect_rdma(port).results_of(remove), 0), NFS3_OK)

    def test_a_resend_under_gss_is_answered_after_its_connection_has_ended(self):
        first = self.connect_rdma(RDMA_PORT)
        first.send(under_gss(7, 1))
        refusal = first.receive()
        before = self.server.descriptors()
        first.reset()
        wait_for(lambda: self.server.descriptors() < before, "the connection to go")
        (second := self.connect_rdma(RDMA_PORT)).send(under_gss(7, 2))
        self.assertEqual(second.receive(), refusal)

    def test_a_session_is_bound_only_to_its_own_connection(self):
        destroy_session, conn_not_bound_to_session = 44, 10055
        for port in self.routes():
            owner = self.connect_rdma(port)
            destroy = words(destroy_session) + self.create_session(owner, b"%d" % port)[:16]
            self.assertEqual(self.operate(self.connect_rdma(port), destroy)[0], conn_not_bound_to_session)
            self.assertEqual(self.operate(owner, destroy)[0], 0)

    def test_writes_that_share_an_xid_are_each_answered(self):
        """Their offsets differ: Ganesha leaves a true repeat unanswered until it has cached the first reply."""
        handle, data = self.create("file"), bytes(20_000)
        for port in self.routes():
            client = self.connect_rdma(port)
            client.results_of(nfs3(0, b""))
            for xid in range(50):
                client.send(*(nfs3(WRITE, handle + words(0, at, len(data), 0) + opaque(data), xid) for at in range(16)))
                self.assertEqual([word(client.receive(), 6) for _ in range(16)], [NFS3_OK] * 16)


class Limits(GaneshaCase):
    def test_the_sizes_that_ganesha_prefers(self):
        ganesha = self.ganesha().start("")
        (file := ganesha.home / "open/file").touch()
        handle = lookup3(self.connect(NFS_PORT), self.handle_of(file.parent), b"file")
        info = self.connect(NFS_PORT).results_of(nfs3(FSINFO, handle))
        rtpref, wtpref = (word(info, index + 21 * word(info, 1)) for index in (3, 6))
        self.assertEqual((rtpref, wtpref), (64 << 20, 64 << 20))
        for port in self.routes():
            client, data = self.connect(self.front(port).port), os.urandom(1 << 20) * 64
            results = client.results_of(nfs3(WRITE, handle + words(0, 0, len(data), 0) + opaque(data)))
            self.assertEqual(word(results, 0), NFS3_OK)
            self.assertTrue(client.results_of(nfs3(READ, handle + words(0, 0, len(data)))).endswith(data))

    def test_clients_leave_ganesha_descriptors_for_its_files(self):
        ganesha = self.ganesha().start(OPTIONS, under=["prlimit", "--nofile=512"])
        root, tcp = self.handle_of(ganesha.home / "open"), self.connect(NFS_PORT)
        tcp.results_of(nfs3(0, b""))
        before, crowd = ganesha.descriptors(), []
        with self.assertRaises(ConnectionError):
            while len(crowd) < 512:
                (client := self.connect_rdma(RDMA_PORT)).results_of(nfs3(0, b""))
                crowd.append(client)
        wait_for(lambda: ganesha.descriptors() <= before + 3 * len(crowd), "three descriptors for each client", 10)
        self.assertGreater(len(crowd), 64)
        ganesha.logged("turned away: RLIMIT_NOFILE .* is 512")
        for name in map(str, range(100)):
            (ganesha.home / "open" / name).write_text("data")
            read = nfs3(READ, lookup3(tcp, root, name.encode()) + words(0, 0, 4))
            self.assertTrue(tcp.results_of(read).endswith(b"data"))
        crowd.pop().reset()
        wait_for(lambda: pings("127.0.0.1"), "room for another client")


class Life(GaneshaCase):
    def test_daemonizing_sighup_and_shutdown(self):
        ganesha = self.ganesha().start("", foreground=False)
        pid = int((ganesha.home / "pid").read_text())
        self.addCleanup(attempt, "kill", "-KILL", pid)
        self.assertEqual((ganesha.process.wait(), pings("127.0.0.1")), (0, True))
        client = self.connect(self.front(RDMA_PORT).port)
        os.kill(pid, signal.SIGHUP)
        ganesha.logged("Reread exports complete")
        client.results_of(nfs3(GETATTR, self.handle_of(ganesha.home / "open")))
        os.kill(pid, signal.SIGTERM)
        self.assertTrue(client.ends())
        wait_for(lambda: not os.path.exists(f"/proc/{pid}"), "it to exit")
        ganesha.logged("NFS EXIT: regular exit")
        self.assertEqual(len(ganesha.module_lines()), 1)

    def test_it_exits_with_0_while_a_client_is_busy(self):
        ganesha = self.ganesha().start("")
        client = self.connect(self.front(RDMA_PORT).port)
        client.results_of(nfs3(0, b""))
        client.send(*[nfs3(0, b"") for _ in range(5000)])
        ganesha.process.terminate()
        self.assertEqual(ganesha.process.wait(60), 0)

    def test_it_binds_no_wider_than_ganesha(self):
        cases = [
            ("", "", ["127.0.0.1", TRUSTED]),
            ("", f"bind={TRUSTED}", [TRUSTED]),
            (f"Bind_Addr = {TRUSTED};", "", [TRUSTED]),
            (f"Bind_Addr = {TRUSTED};", "bind=0.0.0.0", [TRUSTED]),
        ]
        for core, options, reached in cases:
            with self.subTest(core=core, options=options):
                ganesha = self.ganesha(core=core).start(options)
                self.assertEqual(list(filter(pings, ["127.0.0.1", TRUSTED])), reached)
                ganesha.kill()

    def obstacles(self):
        """Options, how Ganesha is started, and why the module then cannot serve."""
        self.enterContext(socket.create_server(("127.0.0.1", 20050)))
        for_another = self.directory() / "ganesha.so"
        for_another.write_bytes(re.sub(rb"NTIRPC_\d", b"NTIRPC_0", MODULE.read_bytes()))
        beside_library = {"LD_LIBRARY_PATH": str(BUILD / "lib")}
        return [
            ("", {"module": for_another, "environment": beside_library}, "built for libntirpc"),
            ("", altered("OTHER_LAYOUT"), "lays out a transport in a way that the module does not know"),
            ("fabric=verbs", {}, "no RDMA device"),
            ("port=20050", {}, "127.0.0.1:20050"),
            (f"bind={TRUSTED}", {}, "Ganesha listens only on 127.0.0.1"),
            ("prot=1", {}, "'prot' in RPCRDMA_OPTIONS"),
        ]

    def test_ganesha_goes_on_without_it(self):
        for options, how, why in self.obstacles():
            with self.subTest(why):
                ganesha = self.ganesha(core="Bind_Addr = 127.0.0.1;").start(options, **how)
                ganesha.logged("NFS SERVER INITIALIZED")
                self.connect(NFS_PORT).results_of(nfs3(0, b""))
                [line] = ganesha.module_lines()
                self.assertRegex(line, f"^serving TCP only: .*{why}")
                ganesha.kill()

    def test_ganesha_exits_without_it_if_it_is_required(self):
        for options, how, why in self.obstacles():
            with self.subTest(why):
                ganesha = self.ganesha(core="Bind_Addr = 127.0.0.1;")
                ganesha.launch(f"{options},required", **how)
                ganesha.logged("rpcrdma: ")
                self.assertRegex(ganesha.log.read_text(), f"FATAL :rpcrdma: cannot serve RDMA, which is required: .*{why}")
                self.assertEqual(ganesha.process.wait(60), 2)

    def test_required_changes_nothing_else(self):
        for options, line in ("required", "listening"), ("required,prot=1,required=off", "serving TCP only"):
            ganesha = self.ganesha().start(options)
            ganesha.logged("NFS SERVER INITIALIZED")
            self.assertRegex(ganesha.module_lines()[0], f"^{line}")
            ganesha.process.terminate()
            self.assertEqual(ganesha.process.wait(60), 0)
