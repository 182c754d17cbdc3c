"""From formulas and data to parameters, priors and the terms that use them."""
