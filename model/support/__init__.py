"""How much a list supports a hypothesis: the population, description lengths, and the evidence that follows."""
