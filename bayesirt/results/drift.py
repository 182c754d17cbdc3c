"""Anchors that have drifted: their given values beside a short calibration on the new responses alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.errors import ModelError, listing
from bayesirt.formula.terms import Predictor
from bayesirt.model.anchor_errors import OWN_ERROR, SHARED_ERROR
from bayesirt.model.build import build_design
from bayesirt.model.design import Design
from bayesirt.model.predictors import discrimination_from, evaluate, item_predictors
from bayesirt.model.values import count
from bayesirt.model.variants import recalibration
from bayesirt.results.agreement import Lines, compare
from bayesirt.results.draws import Draws
from bayesirt.results.summaries import labelled
from bayesirt.sampling.record import Drift, Request

MIN_RESPONSES = 20  # for an anchor to be judged
_MAX_R_HAT = 1.1
_COLUMNS = ["drift", "drift_sd", "log_slope_ratio", "log_slope_ratio_sd", "p_agrees"]


def with_anchors_checked(design: Design, cores: int | None) -> tuple[Design, Drift | None]:
    """The design to fit, and what the check of its anchors found if one was called for."""
    if design.spec.anchors is None:
        return design, None
    design = build_design(design.spec.as_stated(), design.data)
    slopes = design.predictors["discrimination"]
    has_uncertain_slopes = {SHARED_ERROR, OWN_ERROR} <= slopes.errors.keys() and not design.items.has_signed_slopes
    if design.spec.keep_drifted and not has_uncertain_slopes:
        return design, None
    drift = find_drift(design, cores)
    spec = replace(
        design.spec,
        freed=() if design.spec.keep_drifted else tuple(drift.drifted),
        slope_ratios=_likely_slope_ratios(slopes, drift.table) if has_uncertain_slopes else None,
    )
    return build_design(spec, design.data), drift


def _likely_slope_ratios(slopes: Predictor, found: pd.DataFrame) -> pd.Series:
    """The new calibration corrects a given slope by the share of their difference that is the anchor's own error."""
    assert slopes.known is not None
    variance = pd.Series(slopes.errors[OWN_ERROR].power(2).sum(axis=1), slopes.known.index)
    share = (variance.reindex(found.index) / found["log_slope_ratio_sd"] ** 2).clip(upper=1)
    return (share * found["log_slope_ratio"]).dropna().map(np.exp)


def find_drift(design: Design, cores: int | None = None) -> Drift:
    """It takes no seed, so that the same data always frees the same anchors."""
    data = design.data
    is_anchor = ~design.predictors["easiness"].is_free(data.table("item"))
    table = pd.DataFrame(np.nan, data.items[is_anchor], _COLUMNS).assign(has_drifted=False)
    is_judged = is_anchor & (data.counts("item") >= MIN_RESPONSES)
    by_trait = [np.flatnonzero(is_judged & (design.item_traits == t)) for t in range(design.latent.n_traits)]
    by_trait = [items for items in by_trait if len(items) > 1]
    if not by_trait or design.latent.residual is None:
        return Drift(table, ())

    free = recalibration(design)
    draws = Draws.of_whole_run(free, Request(400, 200, chains=2, cores=cores, progressbar=False, seed=0))
    if not draws.diagnosis.table["r_hat"].filter(regex=r"^(easiness|discrimination)\[").max() <= _MAX_R_HAT:
        return Drift(table, ("The anchors could not be checked for drift: the new data alone do not determine them.",))
    values, doubts = draws.flat(), []
    new, old = item_predictors(free, values), _given_draws(design, count(values))
    for items in by_trait:
        there = free.data.items.get_indexer(data.items[items])
        focal = Lines(discrimination_from(free, new["discrimination"]), new["easiness"])
        focal = Lines(*(np.broadcast_to(part, new["easiness"].shape)[:, 0, there] for part in focal))
        found = compare(Lines(*(part[:, items] for part in old)), focal, shares_unit=not free.sd_is_unit)
        log_ratio = np.log(np.abs(found.focal_slope / found.reference_slope))
        moments = [moment(part, axis=0) for part in (found.difference, log_ratio) for moment in (np.mean, np.std)]
        table.iloc[table.index.get_indexer(data.items[items]), :-1] = np.column_stack([*moments, found.p_agrees])
        table["has_drifted"] |= table.index.isin(data.items[items[found.has_drifted]])
        if found.is_unclear:
            doubts.append(
                f"The anchors {listing(data.items[items])} disagree so widely that the data cannot say which have "
                "drifted, so all were kept and the scale is in doubt. See anchor_drift(), and keep those you trust."
            )
    return Drift(table, tuple(doubts))


def _given_draws(design: Design, n_samples: int) -> Lines:
    """Draws of the items' given values with their errors. What is not given is NaN."""
    rng, items = np.random.default_rng(0), design.data.table("item")
    errors = {name: rng.normal(size=(n_samples, 1, design.variables[name].size)) for name in design.anchor_errors}

    def drawn(name: str) -> np.ndarray:
        predictor = design.predictors[name]
        linear = evaluate(replace(predictor, terms=()).at(items), errors)
        linear = np.where(predictor.is_free(items) & bool(predictor), np.nan, linear)
        return np.broadcast_to(linear, (n_samples, 1, len(items)))[:, 0]

    def less_regression(values: np.ndarray, on: np.ndarray) -> np.ndarray:
        on = np.nan_to_num(on - on.mean(axis=0))
        return values - on * ((values - values.mean(axis=0)) * on).mean(axis=0) / (on.var(axis=0) + 1e-12)

    # The new calibration takes the asymptotes as given, and so repeats the part of the old error that came from them.
    linear = {name: drawn(name) for name in dict.fromkeys([*design.items.parameters, "discrimination"])}
    for asymptote in (parameter.name for parameter in design.items.asymptotes):
        linear = {name: less_regression(values, linear[asymptote]) for name, values in linear.items()}
    return Lines(discrimination_from(design, linear["discrimination"]), linear["easiness"])


def drift_notes(draws: Draws) -> list[str]:
    """What a fit must say of its anchors."""
    if (drift := draws.record.drift) is None or draws.design.spec.keep_drifted:
        return []
    if not len(freed := drift.drifted):
        return list(drift.doubts)
    said = (
        f"The anchors {listing(freed, 10)} have drifted against the others, so they were freed and do not set the "
        "scale. See anchor_drift(); to hold them all the same, give keep_drifted=True."
    )
    return [said, *drift.doubts]


def anchor_drift(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design = draws.design
    if design.predictors["easiness"].known is None:
        raise ModelError("This model has no anchors.")
    if draws.record.drift is None and "drift" not in draws.cache:
        draws.cache["drift"] = find_drift(design)
    found, z = (draws.record.drift or draws.cache["drift"]).table, special.ndtri((1 + ci_prob) / 2)
    table = found[["drift", "drift_sd"]].assign(
        drift_lower=found["drift"] - z * found["drift_sd"], drift_upper=found["drift"] + z * found["drift_sd"]
    )
    if (found["log_slope_ratio_sd"] > 0).any():
        for suffix, sds in {"": 0, "_lower": -z, "_upper": z}.items():
            table[f"slope_ratio{suffix}"] = np.exp(found["log_slope_ratio"] + sds * found["log_slope_ratio_sd"])
    counts = design.data.counts("item")[design.data.items.get_indexer(found.index)]
    table = table.assign(p_agrees=found["p_agrees"], freed=found.index.isin(design.spec.freed), n_responses=counts)
    return labelled(table, ci_prob)
