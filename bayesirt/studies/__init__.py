"""Recovery studies: simulate from known values, fit, and summarise over replications."""
