"""Sampling, and the checks that decide whether it was enough."""
