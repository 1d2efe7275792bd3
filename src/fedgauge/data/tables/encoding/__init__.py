"""Step 3: typed columns become model inputs, by rules fitted on the training rows."""
