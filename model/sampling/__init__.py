"""Samples observations and their reference hypotheses from a graph."""
