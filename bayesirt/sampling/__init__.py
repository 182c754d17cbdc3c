"""The two PyMC graphs, the samplers that run them, and the checks of their draws."""
