"""Benchmarks on published graphs. docs/benchmarks.md has the commands and the results."""
