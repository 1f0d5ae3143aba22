"""Graph directories, and the Kùzu database in each of them."""
