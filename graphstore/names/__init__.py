"""Ids and labels, name resolution, and English phrases for relations."""
