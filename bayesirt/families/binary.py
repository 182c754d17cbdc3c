"""Right or wrong, with or without guessing. The one extra is the logit of guessing."""

from typing import Any

import numpy as np

from bayesirt.compiling import fast
from bayesirt.families.backend import Backend
from bayesirt.numerics import log, logistic


def log_probabilities(xp: Backend, logit: Any, extras: list[Any], categories: np.ndarray) -> Any:
    wrong = -xp.softplus(logit)
    if not extras:
        return xp.stack([wrong, wrong + logit])
    (guessing,) = extras
    wrong = wrong - xp.softplus(guessing)
    # The odds are exp(logit) + exp(guessing) * (1 + exp(logit)).
    log_odds = logit + xp.softplus(guessing + xp.softplus(-logit))
    return xp.stack([wrong, wrong + log_odds])


@fast
def curve(logit: np.ndarray, own: np.ndarray, score: int, out: np.ndarray) -> None:
    value, slope = out[0], out[1]
    guess = 1 / (1 + np.exp(-max(own[0], -700.0))) if len(own) else 0.0
    if score == 0 or guess < 1e-100:
        sign = 2.0 * score - 1
        not_guessed = np.log1p(-guess)
        for q in range(len(logit)):
            p, log_p = logistic(sign * logit[q])
            value[q], slope[q] = log_p + not_guessed, sign * (1 - p)
        if len(own):
            out[2, : len(logit)] = -guess
        return
    by_guess = out[2]
    for q in range(len(logit)):
        known, _ = logistic(logit[q])
        p = guess + (1 - guess) * known
        shared = (1 - guess) * (1 - known) / p
        value[q], slope[q], by_guess[q] = log(p), shared * known, shared * guess
