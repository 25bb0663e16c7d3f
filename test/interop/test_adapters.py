"""Only in the lab: what an adapter needs of us, counted on rxe."""

import sys
import unittest

from programs import BUILD, run
from test_recovery import RXE

sys.path.append("../bench")

from contest import Setup  # noqa: E402
from device_costs import system_calls_per_call  # noqa: E402


class Adapters(unittest.TestCase):
    def test_queues_events_and_domains(self):
        self.assertIn("All tests passed", run(BUILD / "test/interop/adapter-tests", HOST=RXE))

    def test_a_call_on_one_of_100_busy_connections_makes_no_system_call(self):
        counts = system_calls_per_call(Setup(RXE, [], "verbs", 1, 1))
        print(f"\nsystem calls for each call: {counts}")
        # What is left is the look at the other descriptors, once in each pass of the loop.
        self.assertLess(max(counts.values()), 0.1)
