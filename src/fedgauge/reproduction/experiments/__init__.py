"""For each experiment, a function from its points to its findings."""
