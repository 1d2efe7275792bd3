"""docs/reference.md is what the docstrings give."""

import runpy
from pathlib import Path

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "build_reference.py"))
# Properties that are shown by their name and type alone. Add no more.
BARE = {
    "fg.Federation.clients",
    "fg.Federation.input_shape",
    "fg.Federation.parts",
    "fg.algorithms.Batches.device_index",
    "fg.algorithms.Batches.first_batch",
    "fg.algorithms.Layout.has_buffers",
    "fg.algorithms.Layout.has_convolutions",
    "fg.algorithms.Layout.parameter_count",
}


def test_the_page_is_current():
    is_current = BUILD["PAGE"].read_text("utf-8") == BUILD["page"]()
    assert is_current, "run `make reference`"


def test_every_public_name_has_a_docstring():
    documented = {entry.name: bool(entry.doc) for entry in BUILD["entries"]()}
    assert documented["fg.Result.predict"]
    assert documented["fg.data.table"]
    assert {name for name, has_doc in documented.items() if not has_doc} <= BARE
