"""Search: hypotheses of all 13 patterns, worked out backwards from the observation with no training."""
