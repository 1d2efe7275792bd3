"""The shipped experiments: their studies, and what their results say of published claims."""
