"""docs/reference.md is what the docstrings give."""

import runpy
from pathlib import Path

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "build_reference.py"))


def test_the_page_is_current():
    is_current = BUILD["PAGE"].read_text("utf-8") == BUILD["page"]()
    assert is_current, "run `make reference`"


def test_every_public_name_has_a_docstring():
    documented = {entry.name: bool(entry.doc) for entry in BUILD["entries"]()}
    assert documented["fg.Result.predict"]
    assert documented["fg.data.table"]
    assert [name for name, has_doc in documented.items() if not has_doc] == []
