"""The hypothesis language, the Kùzu store, and the index exported from it."""
