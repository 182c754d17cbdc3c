"""Words, pages and figures."""
