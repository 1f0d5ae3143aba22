"""Knowledge graph completion: UniKER and FuzzQE, which predict the facts that a graph lacks."""
