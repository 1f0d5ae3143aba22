"""A request as proposers and scorers see it: the observation, its constraints and the statistics of its candidates."""
