"""Explanations of a hypothesis: its evidence, its missing facts, histograms of its ranges, and a permutation test."""
