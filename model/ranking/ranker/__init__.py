"""The learned ranker, which uses a graph with withheld facts to predict which candidate best fits the full graph."""
