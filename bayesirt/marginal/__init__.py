"""The likelihood, under the rules that integrate persons out or sample them."""
