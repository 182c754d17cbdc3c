"""Responses and their covariates, checked and coded."""
