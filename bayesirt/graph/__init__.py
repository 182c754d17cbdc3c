"""PyMC models: the textbook graph, and the tuned one that is sampled by default."""
