"""Typing and parsing of cell values and of the tails of facts."""
