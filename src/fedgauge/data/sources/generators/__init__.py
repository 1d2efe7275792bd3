"""Generated federations, whose heterogeneity is known by construction."""
