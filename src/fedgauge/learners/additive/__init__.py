"""Sums of one effect for each column: the mixed model, and a site's own linear model or guess."""
