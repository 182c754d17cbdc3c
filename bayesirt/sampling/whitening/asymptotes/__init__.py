"""A curved map for items with an asymptote, which is applied after the linear one.

The likelihood of guessing is flat towards 0 and ends in a wall above, and along it the best easiness and slope follow a
curve. No linear map straightens that. So `ladders` tabulates each item's likelihood along its asymptotes. Then `map`
takes each asymptote from a standard normal, by the `quantile` of that likelihood times its current population, and the
easiness and slope from their Gaussian at that value. The Jacobian is counted, so only speed depends on the tables.
"""
