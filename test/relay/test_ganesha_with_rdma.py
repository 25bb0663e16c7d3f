"""What differs in a Ganesha that is built with RDMA. The script ganesha-with-rdma runs this."""

import socket

from servers import ALTERED_NTIRPC, MODULE, Case


class WithRdma(Case):
    def start(self, options, core):
        return self.ganesha(core=core).start(options, module=f"{MODULE}:{ALTERED_NTIRPC}")

    def test_the_layout_is_the_other_one(self):
        self.ganesha().start("").logged(r"fast route, in memory \(libntirpc [\d.]+ with RDMA\)")

    def test_ganeshas_own_rdma_is_named_when_it_holds_the_port(self):
        [line] = self.start("", "Protocols = 3, 4, nfsrdma;").module_lines()
        self.assertRegex(line, "^serving TCP only: Ganesha's own RDMA holds port 20049; remove nfsrdma")

    def test_the_two_can_listen_on_different_ports(self):
        self.start("port=20050", "Protocols = 3, 4, nfsrdma;").logged("listening on rdma://.*:20050")

    def test_it_is_not_blamed_for_another_programs_socket(self):
        self.enterContext(socket.create_server(("127.0.0.1", 20049)))
        [line] = self.start("", "").module_lines()
        self.assertRegex(line, "^serving TCP only: cannot listen on iwarp")
