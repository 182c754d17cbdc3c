"""Compiled likelihoods with their gradients, and the arrays that they run on."""
