"""Reads the manual's pages."""

import re
from typing import NamedTuple

from tests.data import ROOT

README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/*.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str
    output: str  # the block that directly follows it, if that shows what it prints


def examples(page) -> list[Example]:
    text = page.read_text()
    found = []
    for block in FENCED.finditer(text):
        if block[1] in ("sh", "python"):
            after = FENCED.match(text[block.end() :].lstrip())
            shown = after[2] if after and after[1] in ("json", "text") else ""
            found.append(Example(block[1], block[2], shown))
    return found
