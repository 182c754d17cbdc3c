"""The version, where the lower layers can read it without importing the package's public face."""

__version__ = "0.2.0"
