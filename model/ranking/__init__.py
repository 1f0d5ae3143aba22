"""Scoring, pruning and ordering of candidate hypotheses."""
