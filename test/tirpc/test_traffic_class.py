"""The built-in fabric marks its packets as `traffic_class` says, or as a moved socket would."""

from packets import arriving, classes_on_tcp
from programs import RPCPING, listener, run
from stage import prepare
from stock_programs import RUN, TOOL, StockCase

PORT = 20049


def setUpModule():
    prepare().close()


class TrafficClass(StockCase):
    def test_each_end_marks_its_own_packets(self):
        for bound, host in ("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("", "127.0.0.1"), ("", "::1"):
            with self.subTest(bound=bound, host=host), listener(bound, "traffic_class=104", PORT):
                for option, marked in ("default", 0), (136, 136):
                    with arriving("lo") as packets:
                        run(RPCPING, "-c", 1, "--op", "echo", "-o", f"traffic_class={option}", f"[{host}]")
                    self.assertEqual(classes_on_tcp(packets, PORT), ({marked}, {104}))

    def call(self, host, options):
        with arriving("lo") as packets:
            run(RUN, "-o", options, TOOL, "call", "marked", host, 3000, "who")
        return classes_on_tcp(packets, PORT)

    def test_the_marks_of_sockets_are_carried_over(self):
        self.listeners("open 3000 ::", "traffic_class 3000 32", "traffic_class6 3000 64", "serve 3000")
        self.assertEqual(self.call("127.0.0.1", ""), ({0x68}, {32}))
        self.assertEqual(self.call("::1", ""), ({0x88}, {64}))

    def test_the_option_wins_over_a_socket(self):
        self.listeners("open 3000 127.0.0.1", "traffic_class 3000 32", "serve 3000", options="traffic_class=96")
        self.assertEqual(self.call("127.0.0.1", "traffic_class=0"), ({0}, {96}))
