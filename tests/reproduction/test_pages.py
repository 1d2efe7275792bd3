"""The docs show what the kept summaries hold."""

import re
import runpy
import shlex
from pathlib import Path

from fedgauge.api.reproducing import Reproduction
from fedgauge.reproduction.catalog import EXPERIMENTS

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "findings" / "build.py"))


def test_the_pages_are_those_that_the_summaries_give():
    shown = set()
    for page in BUILD["PAGES"]:
        text = page.read_text("utf-8")
        assert BUILD["filled"](text, BUILD["read_all"]()) == text
        assert all((page.parent / link).is_file() for link in re.findall(r"\((\S+\.png)\)", text))
        shown |= set(re.findall(r"<!-- findings: (\S+) -->", text))
    assert shown == {*EXPERIMENTS, "tally"}


def test_each_summary_is_from_a_valid_command_at_paper_scale():
    for name, found in BUILD["read_all"]().items():
        asked = Reproduction(name, "paper", shlex.split(found.command)[6::2])
        assert asked.command == found.command
        asked.check_changes()
