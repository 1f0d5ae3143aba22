"""The transformer of Bai et al. (2024) that generates a hypothesis for an observation, and its guided decoder."""
