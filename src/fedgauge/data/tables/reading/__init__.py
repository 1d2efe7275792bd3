"""Step 1: a file, a folder or a DataFrame becomes a `Sheet` of named, untyped columns."""
