"""Telling the user why a fit will take a while."""

import logging
import math
import timeit
from contextlib import AbstractContextManager

import numpy as np
from numba.core import event

from bayesirt.marginal.costs import PER_PARAMETER
from bayesirt.sampling.samplers import Settings
from bayesirt.sampling.tuned import Tuning

logger = logging.getLogger("bayesirt")

_LONG_SECONDS = 60
_PER_HANDLE = 700  # nanoseconds, in the curved map
_WELL_INFORMED = 15  # responses to a parameter, from which steps are about twice as long


class _FirstCompilation(event.Listener):
    """Numba reports only what it did not find in the cache."""

    has_spoken = False

    def on_start(self, started: event.Event) -> None:
        if not self.has_spoken and str(started.data["dispatcher"].py_func.__module__).startswith("bayesirt."):
            self.has_spoken = True
            logger.warning("Compiling, for up to a minute. Later fits of such models on this machine reuse the result.")

    def on_end(self, ended: event.Event) -> None:
        pass


def saying_if_it_compiles() -> AbstractContextManager[object]:
    return event.install_listener("numba:compile", _FirstCompilation())


def expected_seconds(tuning: Tuning, settings: Settings) -> float:
    """A run's time, roughly, from that of one gradient."""
    rule, size = tuning.rule, tuning.rule.vector.size
    n_handles = 0 if tuning.curves is None else len(tuning.curves.handles)
    likelihood = min(timeit.repeat(lambda: rule(np.zeros(size)), number=1, repeat=2))
    gradient = likelihood + 1e-9 * (PER_PARAMETER * size + _PER_HANDLE * n_handles)
    # In whitened coordinates a trajectory is about as long whatever the model, but the steps shrink as it grows.
    depth = max(3, math.ceil(math.log2(2 * size**0.25 + 1)))
    if tuning.curves is None and len(rule.design.data) >= _WELL_INFORMED * size:
        depth -= 1
    return gradient * (2**depth - 1) * (settings.tune + settings.draws) * math.ceil(settings.chains / settings.cores)


def say_if_long(tuning: Tuning | None, settings: Settings) -> None:
    """Without a tuning it is the textbook graph, whose time cannot be foreseen."""
    if tuning is None:
        logger.warning("Compiling the textbook graph. It is slow to sample, so this fit may take many minutes.")
    elif (seconds := expected_seconds(tuning, settings)) > _LONG_SECONDS:
        logger.warning(
            f"Sampling will take about {math.ceil(seconds / 60)} minutes, or more if the posterior is awkward."
        )
