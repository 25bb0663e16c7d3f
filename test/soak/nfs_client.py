"""An NFSv3 client on the client host, which many threads may call at once."""

import collections
import itertools
import queue
import struct
import subprocess
import threading

import network
from programs import BUILD
from records import PATIENCE, nfs3, opaque, reply, word, words

PROCEDURES = {"WRITE": 7, "CREATE": 8, "REMOVE": 12, "RENAME": 14}
FILE_SYNC, GUARDED = 2, 1

Connection = collections.namedtuple("Connection", "generation port")


class NfsClient:
    """Each operation has to succeed, and returns whether the client reconnected while it waited."""

    def __init__(self, port, options, first_xid, directory, file):
        self.directory, self.file = directory, file
        self.xids = itertools.count(first_xid)
        self.lock = threading.Lock()
        self.waiting = {}
        # As of the latest reply.
        self.connection, self.retransmits = Connection(1, None), 0
        self.across_reconnect = collections.Counter()
        self.process = subprocess.Popen(
            [*network.ON_CLIENT, BUILD / "test/soak/pipe-client", f"{network.SERVER}:{port}",
             f"fabric=iwarp,spin_us=0,retransmit=on,{options}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        )
        self.ended = None
        self.reader = threading.Thread(target=self.read_outcomes)
        self.reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        self.reader.join()
        self.process.stdout.close()

    def read_outcomes(self):
        why = "the client has exited"
        while head := self.process.stdout.read(20):
            error, generation, port, self.retransmits, size = struct.unpack(">5I", head)
            self.connection = Connection(generation, port)
            body = self.process.stdout.read(size)
            if error:
                why = f"a call failed with errno {error}: {body.decode()}"
                break
            self.waiting.pop(body[:4]).put(body)
        self.ended = why
        for outcome in list(self.waiting.values()):
            outcome.put(None)

    def call(self, procedure, arguments, subject):
        outcome = queue.SimpleQueue()
        with self.lock:
            generation = self.connection.generation
            message = nfs3(PROCEDURES[procedure], arguments, next(self.xids))
            self.waiting[message[:4]] = outcome
            assert not self.ended, self.ended
            self.process.stdin.write(words(len(message)) + message)
            self.process.stdin.flush()
        answer = outcome.get(timeout=PATIENCE)
        assert answer, self.ended
        reconnected = self.connection.generation != generation
        what = f"{procedure} {subject} with XID {word(message, 0)}{', after a reconnect,' * reconnected}"
        assert answer[:24] == reply(message), f"{what} was not accepted: {answer[:24].hex()}"
        assert word(answer, 6) == 0, f"{what} gave NFS status {word(answer, 6)}: it ran twice, or another did not run"
        with self.lock:
            self.across_reconnect[procedure] += reconnected
        return reconnected

    def entry(self, name):
        return self.directory + opaque(name.encode())

    def write(self, offset, data):
        arguments = self.file + struct.pack(">Q", offset) + words(len(data), FILE_SYNC) + opaque(data)
        return self.call("WRITE", arguments, f"at {offset}")

    def create(self, name):
        no_attributes = words(0, 0, 0, 0, 0, 0)
        return self.call("CREATE", self.entry(name) + words(GUARDED) + no_attributes, name)

    def rename(self, old, new):
        return self.call("RENAME", self.entry(old) + self.entry(new), old)

    def remove(self, name):
        return self.call("REMOVE", self.entry(name), name)
