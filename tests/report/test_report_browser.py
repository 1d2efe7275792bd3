"""The page as headless Chromium lays it out, in frames as wide as a phone and a desktop."""

import html
import json
import os
import re
import shutil
import subprocess
from itertools import product

import pytest

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
PHONE, DESKTOP = 360, 1200
# Spacing stands in for a wide font, whichever fonts this machine has.
FONTS = {
    "own": "",
    "serif": "font-family: serif",
    "monospace": "font-family: monospace, monospace",
    "wide": "letter-spacing: .12em",
}
# Frames, because the browser's own window cannot be as narrow as a phone.
MEASURE = """
<pre id="found"></pre>
<script>
const measure = frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    hidden_columns: Math.max(...all(".scroll").map(box => box.scrollWidth - box.clientWidth)),
    scales: all("img").map(image => image.naturalWidth && image.width / image.naturalWidth),
    sources: all("[src], link").map(element => (element.src || element.href).slice(0, 5)),
    dead_links: all("a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    planted: all("script, #planted").length,
    heading: page.querySelector("h1").textContent,
  };
};
onload = () => {
  found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure));
};
</script>
"""

pytestmark = pytest.mark.skipif(BROWSER is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def views(small, regression, crowded, tmp_path_factory):
    """What the browser measured, by result, width and font. One slow launch serves all."""
    folder = tmp_path_factory.mktemp("browser")
    results = {"small": small, "regression": regression, "crowded": crowded}
    cases = [*product(results, [DESKTOP], FONTS), *product(results, [PHONE], ("own", "wide"))]
    frames = ""
    for name, width, font in cases:
        page = results[name].page.replace("<main>", f'<main style="{FONTS[font]}">')
        frames += f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>'
    page = folder / "frames.html"
    page.write_text(f'<!doctype html><meta charset="utf-8">{frames}{MEASURE}', encoding="utf-8")
    command = [BROWSER, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    if os.name == "posix" and os.geteuid() == 0:
        command.append("--no-sandbox")
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=180)
    (found,) = re.findall('<pre id="found">(.*?)</pre>', shown.stdout.decode(), flags=re.S)
    return dict(zip(cases, json.loads(html.unescape(found)), strict=True))


def test_the_page_never_scrolls_sideways(views):
    assert {case: view["overflow"] for case, view in views.items()} == dict.fromkeys(views, 0)


def test_a_desktop_shows_every_column(views):
    hidden = {case: view["hidden_columns"] for case, view in views.items() if DESKTOP in case}
    assert {case: pixels for case, pixels in hidden.items() if pixels} == {}


def test_figures_load_and_their_text_is_legible_on_a_phone(views):
    ten_points = 10 * 96 / 72
    for view in views.values():
        assert ten_points * min(view["scales"]) >= 8


def test_nothing_is_fetched_and_every_link_stays_on_the_page(views):
    for view in views.values():
        assert (set(view["sources"]), view["fetched"], view["dead_links"]) == ({"data:"}, 0, 0)


def test_hostile_names_are_shown_and_do_nothing(views, hostile):
    assert not any(view["planted"] for view in views.values())
    assert views["crowded", PHONE, "own"]["heading"].startswith(" ".join(hostile[:5]))
