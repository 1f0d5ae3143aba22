"""FuzzQE (Chen, Hu and Sun, AAAI 2022): embeds queries as fuzzy sets, to rank the answers that a graph lacks."""
