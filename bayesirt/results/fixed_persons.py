"""Checks of a model whose persons are fixed."""

from bayesirt.model.variants import with_population
from bayesirt.results.draws import Draws

# With this many responses a person, the prior adds under 1% to a mean square.
_LONG_TEST = 200


def for_checking(draws: Draws) -> Draws:
    """The fit from which true abilities are drawn: for fixed persons, one with a normal population in their place.

    Their wide prior spreads the persons and the items too far, so that every item would seem to misfit, and the
    scores to be more reliable than they are.
    """
    data = draws.design.data
    if not draws.design.latent.has_fixed_persons or len(data) >= _LONG_TEST * len(data.persons):
        return draws
    if "population" not in draws.cache:
        request = draws.record.request_with({"progressbar": False})
        draws.cache["population"] = Draws.of_whole_run(with_population(draws.design), request)
    return draws.cache["population"]
