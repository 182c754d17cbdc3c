"""Spec files and saved fits. Neither holds anything that runs."""
