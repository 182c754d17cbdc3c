"""A model on its data: its variables with their priors, and how they make up each response's probabilities."""
