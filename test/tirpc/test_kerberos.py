"""Runs the cases of kerberos_test.cpp beside MIT's KDC."""

import os
import pathlib

from programs import BUILD, run
from stage import SCRATCH, Case, Server, eventually, listening, prepare

KRB5_CONF = f"""
[libdefaults]
  default_realm = RPCRDMA.TEST
  dns_lookup_kdc = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
[realms]
  RPCRDMA.TEST = {{
    kdc = 127.0.0.1:88
    kdc_listen = 127.0.0.1:88
    kdc_tcp_listen = 127.0.0.1:88
    database_name = {SCRATCH}/principals
    key_stash_file = {SCRATCH}/stash
  }}
[logging]
  default = STDERR
"""


class Kerberos(Case):
    @classmethod
    def setUpClass(cls):
        prepare().close()
        pathlib.Path(SCRATCH / "krb5.conf").write_text(KRB5_CONF)
        os.environ.update(
            KRB5_CONFIG=f"{SCRATCH}/krb5.conf",
            KRB5_KDC_PROFILE=f"{SCRATCH}/krb5.conf",
            KRB5_KTNAME=f"{SCRATCH}/keytab",
            KRB5CCNAME=f"{SCRATCH}/tickets",
            KRB5RCACHEDIR=str(SCRATCH),
        )
        run("kdb5_util", "create", "-s", "-P", "for this test only")
        names = ("alice", "probe/localhost")
        run("kadmin.local", input="".join(f"addprinc -randkey {name}\nktadd {name}\n" for name in names))
        cls.addClassCleanup(Server("krb5kdc", "-n").stop)
        eventually(lambda: listening(88))
        run("kinit", "-k", "alice")

    def cases(self, tag):
        self.assertIn("All tests passed", run(BUILD / "test/tirpc/tirpc-tests", tag))

    def test_client_and_server(self):
        self.cases("[kerberos]")

    def test_through_the_gateway(self):
        # The cases serve RDMA on 30001 and TCP on 30002.
        for near, port, far in (("tcp", 30003, "rdma://127.0.0.1:30001"),
                                ("rdma", 30004, "tcp://127.0.0.1:30002"),
                                ("rdma", 30005, "tcp://127.0.0.1:30003")):
            self.start(BUILD / "tools/gateway/rpcrdma-gateway", "-o", "insecure",
                       "--listen", f"{near}://127.0.0.1:{port}", "--to", far)
            eventually(lambda: listening(port))
        self.cases("[gateway]")
