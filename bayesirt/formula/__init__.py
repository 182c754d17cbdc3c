"""Formulas: their syntax, the coding of their columns, and their terms as sparse linear maps."""
