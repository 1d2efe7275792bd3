"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@cache
def html_of(page):
    return MarkdownIt().enable("table").render(page.read_text("utf-8"))


@cache
def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", html_of(page))
    slugs = Counter(
        re.sub(r"<.*?>|&\w+;|[^\w -]", "", h).lower().replace(" ", "-") for h in headings
    )
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_broken(link):
        target = page.parent / unquote(link.path) if link.path else page
        return not target.exists() or (link.fragment and link.fragment not in anchors(target))

    links = map(urlsplit, re.findall(r'<(?:a href|img src)="(.*?)"', html_of(page)))
    assert [link.geturl() for link in links if not link.scheme and is_broken(link)] == []


def test_the_readme_leads_to_every_page():
    assert [p.name for p in PAGES[1:] if f'{p.name}"' not in html_of(PAGES[0])] == []
