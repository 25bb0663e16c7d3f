"""What the manual cites is there."""

import pathlib
import re
import unittest

ROOT = pathlib.Path(__file__).resolve().parent.parent


class Manual(unittest.TestCase):
    def test_conformance_names_tests_that_exist(self):
        sources = "".join(path.read_text() for path in (ROOT / "test").rglob("*") if path.suffix in (".cpp", ".py"))
        tests = set(re.findall(r'TEST_CASE\(\s*"([^"]+)"', sources) + re.findall(r"def (test_\w+)", sources))
        cited = set(re.findall(r'"([^"]+)"', (ROOT / "docs/conformance.md").read_text()))
        self.assertTrue(cited)
        self.assertEqual(cited - tests, set())

    def test_security_has_the_defaults_of_the_options(self):
        defaults = dict(re.findall(r"^\| `(\w+)` \| (\S+) \|", (ROOT / "docs/options.md").read_text(), re.M))
        rows = re.findall(r"^\| (`[\w`, ]+`) \| ([^|]+) \|", (ROOT / "docs/security.md").read_text(), re.M)
        self.assertTrue(rows)
        for keys, values in rows:
            self.assertEqual([defaults[key] for key in re.findall(r"\w+", keys)], values.split(", "))
