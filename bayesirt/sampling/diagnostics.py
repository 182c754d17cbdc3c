"""Convergence checks, put into words."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.errors import listing
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.predictors import mean_discrimination
from bayesirt.model.priors import Prior
from bayesirt.model.quantities import reported
from bayesirt.model.values import Values
from bayesirt.sampling.classes import class_problems
from bayesirt.sampling.convergence import convergence
from bayesirt.summary import Summarised, Summary

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
MAX_SATURATED = 0.01  # the share of draws that may reach the largest tree depth
_PRIOR_TAIL = 0.999
_MOSTLY = 0.95  # the share of its draws from which a chain is taken to be in the mirror image


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Summarised):
    """Whether a fit can be reported.

    Attributes
    ----------
    problems : list of str
        Each names the parameters, the likely cause and what to do.
    notes : list of str
        What the fit did by itself, what cost time, and which priors hold an SD down.
    table : pandas.DataFrame
        `r_hat`, `ess_bulk` and `ess_tail` of every parameter but the persons'.
    divergences, saturated : int
        The numbers of draws that diverged, and that reached the largest tree depth.
    bfmi : float
        The lowest E-BFMI of any chain.
    """

    problems: list[str]
    notes: list[str]
    table: pd.DataFrame
    divergences: int
    saturated: int
    bfmi: float

    @property
    def ok(self) -> bool:
        """True if there are no problems."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        """The result in one line."""
        worst = self.table.agg({"r_hat": "max", "ess_bulk": "min", "ess_tail": "min"})
        return (
            f"{'Passed' if self.ok else 'FAILED'}: R-hat at most {worst['r_hat']:.3f}, bulk ESS at least "
            f"{worst['ess_bulk']:,.0f}, tail ESS at least {worst['ess_tail']:,.0f}, {self.divergences} divergences"
        )

    def _summary(self) -> Summary:
        facts = {"verdict": self.verdict, "E-BFMI": f"at least {self.bfmi:.2f}"}
        lists = {"problems": self.problems, "notes": self.notes}
        return Summary("Diagnostics", facts | {name: "\n".join(lines) for name, lines in lists.items() if lines})


def parameter_draws(
    design: Design, values: Values, lead: tuple[int, ...], extra: xr.Dataset | None = None
) -> Iterator[tuple[pd.Index, np.ndarray]]:
    """The labels and draws ``[chain, draw, element]`` of each variable that is estimated and is not a person's.

    `extra` holds those that a user added to the model.
    """
    skipped = set(design.latent.variables)
    if "discrimination" not in design.items.parameters:
        skipped |= {what.name for what in reported(design.items) if what.is_ratio}  # minus the easiness
    coords = naming.coordinates(design)
    found = [
        (name, [coords[dim] for dim in dims], draws, name in design.variables)
        for name, (dims, draws) in naming.named_draws(design, values, lead, skipped=skipped).items()
    ]
    for name, array in ({} if extra is None else extra).items():
        found.append((str(name), [array.get_index(dim) for dim in array.dims[2:]], array.to_numpy(), False))
    for name, axes, draws, is_sampled in found:
        labels = pd.Index([f"{name}[{', '.join(map(str, cell))}]" if cell else name for cell in product(*axes)])
        flat = draws.reshape(*lead, -1).astype(float, copy=False)
        # What the sampler moves is kept even where it stood still, which is a fault.
        kept = (np.ptp(flat, axis=(0, 1)) > 0) | is_sampled
        yield labels[kept], flat if kept.all() else flat[..., kept]


def _weakest_sd(design: Design, table: pd.DataFrame, extra: xr.Dataset | None) -> str:
    added = () if extra is None else map(str, extra)
    sds = table[table.index.str.startswith((*(effects.sd_name for effects in design.effects), *added))]
    return str((sds if len(sds) else table)["ess_bulk"].fillna(0).idxmin())


def _direction_problems(design: Design, values: Values) -> list[str]:
    """Chains in the mirror image of the posterior, which fits the responses just as well."""
    if (
        design.spec.signed
        or not design.items.has_signed_slopes
        or design.predictors["discrimination"].known is not None
    ):
        return []
    if not ((mean_discrimination(design, values) < 0).mean(axis=1) > _MOSTLY).any():
        return []
    return [
        "Ability runs backwards in some chains: the mean discrimination is negative there. Check the keys, or keep "
        "it positive with a tighter prior on discrimination_coef."
    ]


def _held_down(design: Design, values: Values) -> list[str]:
    """The SDs that lie so far out in their priors' tails that those pull them in."""
    return [
        effects.sd_name
        for effects in design.effects
        if any(
            isinstance(prior, Prior) and sds.mean(axis=(0, 1)).max() > prior.quantile(_PRIOR_TAIL)
            for prior, sds in zip(effects.sds, np.moveaxis(effects.sd_values(values), -1, 0), strict=True)
        )
    ]


def diagnose(design: Design, values: Values, statistics: xr.Dataset, extra: xr.Dataset | None = None) -> Diagnosis:
    """Check draws ``[chain, draw, class, element]`` with their sampler statistics."""
    found = parameter_draws(design, values, statistics["energy"].shape, extra)
    table = pd.concat([convergence(draws).set_axis(labels) for labels, draws in found]).rename_axis("parameter")
    divergences, saturated = (
        int(statistics["diverging"].sum()),
        int(statistics["reached_max_treedepth"].sum()),
    )
    bfmi = float(np.min(azs.bfmi(statistics["energy"].to_numpy())))
    of_classes = class_problems(design, values)
    problems, notes = _direction_problems(design, values) + of_classes, []
    more_draws = "mend the classes first" if of_classes else "leave draws unset, or raise it"

    def worst(numbers: pd.Series, digits: int) -> str:
        return listing(f"{name} ({number:.{digits}f})" for name, number in numbers.items())

    r_hat = table["r_hat"].sort_values(ascending=False)
    if r_hat.isna().any():
        problems.append(
            f"R-hat cannot be computed for {listing(r_hat.index[r_hat.isna()])}: it needs at least two chains "
            "that move. Fit with chains=4 and more draws."
        )
    if (r_hat > MAX_R_HAT).any():
        cause = f"The chains are probably just too short: {more_draws}."
        if r_hat.iloc[0] > 1.05:
            cause = "The chains disagree, so the data may hardly identify these. Simplify, or tighten their priors."
        if r_hat.iloc[0] > 1.05 and design.classes > 1:
            cause = (
                "The chains disagree even with their classes matched, so they are in different local modes: "
                "fit fewer classes, share parameters, or add a collateral variable."
            )
        problems.append(f"R-hat is above {MAX_R_HAT} for {worst(r_hat[r_hat > MAX_R_HAT], 3)}. {cause}")
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1).sort_values()
    if (ess < MIN_ESS).any():
        problems.append(
            f"Bulk or tail ESS is below {MIN_ESS} for {worst(ess[ess < MIN_ESS], 0)}. There are too few "
            f"independent draws for steady intervals: {more_draws}."
        )
    if divergences:
        problems.append(
            f"{divergences:,} of the draws diverged, so part of the posterior may be missed. The usual cause is a "
            f"weakly informed parameter; {_weakest_sd(design, table, extra)} is the first to look at. Raise "
            "target_accept, or give it a tighter prior."
        )
    if bfmi < MIN_BFMI:
        notes.append(
            f"E-BFMI is {bfmi:.2f}, below {MIN_BFMI}: the sampler is slow to reach the tails, most likely of "
            f"{_weakest_sd(design, table, extra)}. Compare a longer run, or give it a tighter prior."
        )
    if held := _held_down(design, values):
        notes.append(f"{listing(held)} is larger than its prior allows for, and so is pulled down. Give a wider prior.")
    if saturated > MAX_SATURATED * statistics["energy"].size:
        notes.append(f"{saturated:,} draws reached the largest tree depth. That costs time, not accuracy.")
    return Diagnosis(problems, notes, table, divergences, saturated, bfmi)
