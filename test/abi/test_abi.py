"""The binary interface is the frozen one, and the check notices when it is not."""

import pathlib
import shutil
import sys
import tempfile
import unittest

from programs import BUILD, attempt, run

ROOT = pathlib.Path(__file__).resolve().parents[2]


class Interface(unittest.TestCase):
    def setUp(self):
        self.copy = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in "include", "test/abi":
            shutil.copytree(ROOT / folder, self.copy / folder)

    def edit(self, path, old, new):
        text = (self.copy / path).read_text()
        self.assertEqual(text.count(old), 1)
        (self.copy / path).write_text(text.replace(old, new))

    def check(self, *flags):
        done = attempt(sys.executable, self.copy / "test/abi/check", BUILD, *flags)
        return done.returncode, done.stdout

    def test_it_is_the_frozen_one(self):
        self.assertEqual(run(sys.executable, ROOT / "test/abi/check", BUILD), "")

    def test_an_addition_passes_once_it_is_listed(self):
        self.edit("include/rpcrdma/transport.h", "};\n\n/* Pass RPCRDMA", "  int (*novel)(void);\n};\n\n/* Pass RPCRDMA")
        self.edit("test/abi/frozen.txt", "symbol in ganesha.so: svc_shutdown\n", "")
        status, output = self.check()
        self.assertEqual(status, 1)
        self.assertRegex(output, r"^\+ symbol in ganesha.so: svc_shutdown\n\+ member rpcrdma_ops.novel at \d+: int \(\*\)\(\)\n.*--update")
        self.assertEqual(self.check("--update")[0], 0)
        self.assertEqual(self.check(), (0, ""))

    def test_a_change_is_refused_even_with_update(self):
        header = "include/rpcrdma/transport.h"
        self.edit(header, "  void (*listener_close)", "  void (*inserted)(void);\n  void (*listener_close)")
        self.edit(header, "int (*poll)(", "long (*poll)(")
        self.edit(header, "};\n\n/* In a request", "  long more;\n};\n\n/* In a request")
        self.edit("include/rpcrdma/binding.h", "  RPCRDMA_FIXED,", "  RPCRDMA_FIXED = 9,")
        self.edit("include/rpcrdma/tirpc.h", "void* buffer, size_t capacity", "void* buffer, int capacity")
        self.edit("test/abi/frozen.txt", "table version 1\n", "table version 1\nsymbol in librpcrdma.so.1: earlier\n")
        before = (self.copy / "test/abi/frozen.txt").read_text()
        status, output = self.check("--update")
        self.assertEqual((status, (self.copy / "test/abi/frozen.txt").read_text()), (1, before))
        for line in ("member rpcrdma_ops.listener_close", "member rpcrdma_ops.poll", "struct rpcrdma_call",
                     "constant RPCRDMA_FIXED", "function rpcrdma_clnt_announce", "symbol in librpcrdma.so.1: earlier"):
            self.assertIn(f"- {line}", output)
