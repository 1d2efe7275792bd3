"""Functions that return a changed copy of a federation."""
