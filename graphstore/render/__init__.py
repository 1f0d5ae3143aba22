"""Rendering of hypothesis trees as JSON, the text syntax, English, logic, Cypher and SPARQL."""
