"""Hypotheses as trees, programs and patterns."""
