"""The one selection procedure: tune, choose, refit and score."""
