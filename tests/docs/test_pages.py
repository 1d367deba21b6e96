"""The manual's links hold, its reference is current, and it builds as a site."""

import re
import shutil
from urllib.parse import unquote, urlsplit

import pytest
from manual import DOCS, PAGES, ROOT, anchors, links, name_of
from processes import run_python

from tools.docs import reference


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_every_link_and_anchor_leads_somewhere(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or unquote(link.fragment) in anchors(target), link.geturl()


def test_the_code_names_only_pages_that_exist():
    folders = [ROOT / name for name in ("src", "benchmarks", "tools")]
    sources = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".js")]
    texts = [path.read_text(encoding="utf-8") for path in sources if ".peer" not in path.parts]
    named = {name for text in texts for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert named and named <= set(map(name_of, PAGES))


def test_the_first_page_and_the_navigation_list_every_page():
    pages = {path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md")}
    assert pages - {"index.md"} <= {urlsplit(link).path for link in links(DOCS / "index.md")}
    assert pages == set(re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8")))


def test_the_reference_is_current(tmp_path):
    reference.write(tmp_path)
    for name in ("commands.md", "settings.md", "python.md"):
        fresh, stored = (each.joinpath(name).read_text("utf-8") for each in (tmp_path, DOCS / "reference"))
        assert stored == fresh, "Run `make reference`."


def test_the_site_builds_strictly(tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    built = run_python("-m", "zensical", "build", "--strict", cwd=tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr
    for page in DOCS.rglob("*.md"):
        html = (tmp_path / "build" / "site" / page.relative_to(DOCS)).with_suffix(".html").read_text("utf-8")
        assert "```" not in html and "|---" not in html, f"{page} has a block or a table that is left as text"
