"""Ways to propose, rank and evaluate hypotheses."""
