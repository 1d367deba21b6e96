"""The manual's pages, read as GitHub reads them."""

import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


class Example(NamedTuple):
    """A fenced block. `runs` is false after a comment `<!-- not run: the reason -->`."""

    language: str
    text: str
    runs: bool

    def commands(self):
        """The words of each line of a shell block."""
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    return [
        Example(token.info, token.content, not before.content.startswith("<!-- not run: "))
        for before, token in pairwise(tokens(page))
        if token.type == "fence"
    ]


def links(page):
    """The target of each link and picture, HTML's too."""
    found = [each for token in tokens(page) for each in (token, *(token.children or ()))]
    html = " ".join(each.content for each in found if each.type.startswith("html"))
    stated = [each.attrs[key] for each in found for key in ("href", "src") if key in each.attrs]
    return stated + re.findall(r'(?:href|src)="([^"]*)"', html)


def anchors(page):
    found = tokens(page)
    titles = [found[place + 1] for place, token in enumerate(found) if token.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
