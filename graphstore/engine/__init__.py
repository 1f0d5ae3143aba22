"""The in-memory graph index, and the set operations that evaluate hypotheses on it."""
