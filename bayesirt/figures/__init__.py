"""The figures, drawn from the draws. `bayesirt.plot` is their public face."""
