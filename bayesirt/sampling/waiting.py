"""Telling the user why a fit will take a while."""

import logging
import math
import time
from contextlib import AbstractContextManager

import numpy as np
from numba.core import event

from bayesirt.marginal.costs import PER_PARAMETER
from bayesirt.marginal.rule import Rule
from bayesirt.sampling.samplers import Settings

logger = logging.getLogger("bayesirt")

_LONG_SECONDS = 60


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


def say_if_long(rule: Rule | None, settings: Settings) -> None:
    """Estimate a run's time from that of one gradient. Without a rule it is the textbook graph's, and unforeseeable."""
    if rule is None:
        logger.warning("Compiling the textbook graph. It is slow to sample, so this fit may take many minutes.")
        return
    start, size = time.perf_counter(), rule.vector.size
    rule(np.zeros(size))
    gradient = time.perf_counter() - start + 1e-9 * PER_PARAMETER * size
    # In whitened coordinates a trajectory is about as long whatever the model, but the steps shrink as it grows.
    n_steps = max(7, 2 ** math.ceil(math.log2(2 * size**0.25 + 1)) - 1)
    seconds = gradient * n_steps * (settings.tune + settings.draws) * math.ceil(settings.chains / settings.cores)
    if seconds > _LONG_SECONDS:
        logger.warning(
            f"Sampling will take about {math.ceil(seconds / 60)} minutes, or more if the posterior is awkward."
        )
