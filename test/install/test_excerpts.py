"""The manual's code comes from programs that the tests run, and its links lead somewhere."""

import pathlib
import re
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def squeezed(code):
    return re.sub(r"\s+", "", code)


def sources(*patterns):
    return squeezed("".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern)))


class Manual(unittest.TestCase):
    def test_each_block_of_code_is_an_excerpt_of_an_example(self):
        examples = sources("docs/examples/**/*.[ch]", "docs/examples/*.cpp")
        blocks = [found for page in PAGES for found in re.findall(r"^```(c|cpp|diff)\n(.*?)^```", page.read_text(), re.M | re.S)]
        self.assertTrue(blocks)
        for language, code in blocks:
            for excerpt in [line[1:] for line in code.splitlines()] if language == "diff" else [code]:
                self.assertTrue(squeezed(excerpt) in examples, excerpt)

    def test_the_man_page_has_the_declarations_of_the_header(self):
        declarations = re.findall(r"^\w[^\n(]* rpcrdma_\w+\([^;]*;", (ROOT / "docs/man/rpcrdma_clnt_create.3.scd").read_text().split("```")[1], re.M)
        self.assertTrue(declarations)
        for declaration in declarations:
            self.assertTrue(squeezed(declaration) in sources("include/rpcrdma/tirpc.h"), declaration)

    def test_links(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                        self.assertIn(anchor, [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings])

    def test_the_readme_lists_every_page(self):
        listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text().partition("## Manual")[2], re.M)
        self.assertEqual(sorted(listed), sorted(page.name for page in PAGES[1:]))
