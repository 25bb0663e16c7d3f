"""What a call costs us, counted and not timed. Each test prints its figure."""

import json
import pathlib
import re
import subprocess
import tempfile
import time
import unittest

import api_costs
import table_costs
from contest import RPCPING, Setup, listener, peer, run
from rows import MIB, NULL

SETUP = Setup("127.0.0.1", [], "iwarp", 1, 1)
# A little over what GCC 12 gives. docs/performance.md has the figure, and the goal.
MAX_INSTRUCTIONS = {("null", False): 1900, ("null", True): 2900, ("rpcgen", False): 2000}
MAX_ADDED_BY_API = 820


def timers_set(pid):
    return sum(bool(re.search(r"^it_(value|interval): (?!\(0, 0\))", each.read_text(), re.M))
               for each in pathlib.Path(f"/proc/{pid}/fdinfo").iterdir())


class Costs(unittest.TestCase):
    def setUp(self):
        self.directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))

    def under_dhat(self, name, mode):
        return ["valgrind", "--tool=dhat", f"--mode={mode}", "--dhat-out-file=/dev/null", f"--log-file={self.directory / name}"]

    def totals(self, name):
        """Bytes and blocks."""
        found = re.search(r"Total: +([\d,]+) bytes in ([\d,]+) blocks", (self.directory / name).read_text())
        return [int(number.replace(",", "")) for number in found.groups()]

    def per_call(self, mode, counts, *flags):
        """For the client and the server, what more calls add to the totals."""
        runs = []
        for count in counts:
            with SETUP.serving([*self.under_dhat("server", mode), *listener(SETUP)]) as (_, port):
                run(*self.under_dhat("client", mode), RPCPING, "-q", "-W", 120, "-c", count, *flags, f"127.0.0.1:{port}")
            runs.append([*self.totals("client"), *self.totals("server")])
        return [(many - few) / (counts[1] - counts[0]) for few, many in zip(*runs)]

    def test_instructions_per_call(self):
        for (kind, with_fabric), limit in MAX_INSTRUCTIONS.items():
            with self.subTest(kind=kind, with_fabric=with_fabric):
                instructions = table_costs.instructions(kind, with_fabric)
                print(f"\n{kind}: {instructions:.0f} instructions a call, at both ends, with{'' if with_fabric else 'out'} the fabric")
                self.assertGreater(instructions, 0)
                self.assertLessEqual(instructions, limit)

    def test_instructions_added_by_the_cpp_api(self):
        added, bare = api_costs.instructions_added()
        print(f"\nthe C++ API and rdma_rpcping add {added:.0f} instructions to the C table's {bare:.0f}, with 32 calls in flight")
        self.assertGreater(added, 0)
        self.assertLessEqual(added, MAX_ADDED_BY_API)

    def test_no_allocation_in_steady_state(self):
        for flags in (), ("--op", "write", "--size", "20K"):
            _, client, _, server = self.per_call("heap", (300, 1300), *flags)
            print(f"\n{flags}: {client:.3f} allocations a call at the client, {server:.3f} at the server")
            # Queues grow to their longest by chance.
            self.assertLess(max(client, server), 0.02)

    def test_no_copy_of_announced_payload(self):
        for op in "read", "write":
            client, _, server, _ = self.per_call("copy", (4, 20), "--op", op, "--size", MIB)
            print(f"\n{op}: of 1 MiB, the client copies {client:.0f} bytes and the server {server:.0f}")
            self.assertLess(client + server, MIB / 100)

    def test_idle_connections_take_little_memory_and_no_processor(self):
        count = 200

        def status(pid, key):
            return int(re.search(rf"^{key}:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text(), re.M)[1])

        # With this, glibc touches all that it allocates, so that unused room counts too.
        with SETUP.serving(["env", "MALLOC_PERTURB_=1", *listener(SETUP)]) as (pid, port):
            before = status(pid, "VmRSS")
            command = peer("replay", host=SETUP.host, port=port, seconds=1, head=NULL.hex(), out=4096, connections=count, depth=64, linger="yes")
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
                self.assertGreaterEqual(json.loads(client.stdout.readline())["calls"], 64 * count)

                def activity():
                    return status(pid, "voluntary_ctxt_switches"), SETUP.cpu_us(pid)

                def is_idle():
                    """A timer that has just expired is not set, but it wakes the server."""
                    before, is_set = activity(), timers_set(pid) != 1  # the one is for --duration
                    time.sleep(0.2 if is_set else 2)
                    return not is_set and activity() == before

                limit = time.monotonic() + 20
                while not is_idle():
                    self.assertLess(time.monotonic(), limit, "the server keeps a timer, or wakes up")
                each = (status(pid, "VmRSS") - before) / count
                print(f"\n{each:.0f} KiB for each idle connection, after it has used all its credits")
                self.assertLessEqual(each, 512)
