"""The change of coordinates that makes the posterior nearly a standard normal."""
