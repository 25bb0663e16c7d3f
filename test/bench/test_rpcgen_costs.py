"""What the libtirpc plugin costs, counted and not timed. Each test prints its figure."""

import unittest

import rpcgen_costs


class RpcgenCosts(unittest.TestCase):
    def test_system_calls_of_ends_that_sleep(self) -> None:
        client, server = rpcgen_costs.system_calls_per_call()
        print(f"\nwith spin_us=0, an rpcgen call takes {client} system calls at the client and {server} at the server")
        self.assertLessEqual(client, 3)
        self.assertLessEqual(server, 4)
