"""The report of a comparison, drawn from its summary and tables alone."""
