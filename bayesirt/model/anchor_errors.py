"""The anchors' error, as loadings of their linear values on independent standard normals.

Some normals are shared by all the items of a calibration. They stand for the error in its origin and unit, which no
number of anchors averages away. The others each belong to one item. In a table of items the loadings are the columns

    error_<value>_shared_<k>     on the k-th shared normal
    error_<value>_<parameter>    on the item's own normal for an earlier parameter
    error_<value>                on the item's own normal for this value

where a value is a parameter, in its natural units, or a member of a series, such as `gap_1`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.families.arrays import NUMPY
from bayesirt.families.base import DISCRIMINATION, LOGIT
from bayesirt.formula.terms import one_hot
from bayesirt.model.anchor_table import JOINT_ERROR, anchored_quantities
from bayesirt.model.items import Items
from bayesirt.model.quantities import ItemValues, implied_predictors, reported

SHARED_ERROR, OWN_ERROR, DRIFT = "anchor_shared_error", "anchor_own_error", "anchor_drift"
# Prior SDs of a freed anchor's linear values about the old ones: wide enough that it no longer bears on the scale.
_DRIFT_SD, _SLOPE_DRIFT_SD = 2.0, 0.7
_NUDGE = 1e-4  # in SDs, for a derivative

# For each source of error, how far one SD of it moves each predictor, ``[item]``.
type Sources = dict[str, dict[str, np.ndarray]]


def error_column(value: str, source: str | int) -> str:
    """The column for a value's loading on an item's own normal, by name, or on a shared one, by number."""
    suffix = f"_shared_{source}" if isinstance(source, int) else "" if source == value else f"_{source}"
    return f"error_{value}{suffix}"


@dataclass(frozen=True, eq=False)
class Errors:
    """One variable of standard normals."""

    labels: pd.Index
    loadings: dict[str, sparse.csr_array]  # [item, normal], for each of the items' predictors

    @classmethod
    def of(cls, sources: Sources, items: Items, owner: np.ndarray, owners: Iterable[object]) -> "Errors":
        """A normal for each source and each of the `owners` that it moves. `owner` numbers each item's."""
        labels = pd.Index([f"{name}: {source}" for name, source in pd.MultiIndex.from_product([owners, sources])])
        rows, shape = np.arange(len(owner)).repeat(len(sources)), (len(owner), len(labels))
        columns = (owner[:, None] * len(sources) + np.arange(len(sources))).ravel()
        loadings = {}
        for name in items.predictors:
            table = pd.DataFrame({source: its.get(name, 0.0) for source, its in sources.items()}, range(len(owner)))
            entries = np.nan_to_num(table.to_numpy(float).ravel(), posinf=0, neginf=0)
            loadings[name] = sparse.csr_array((entries, (rows, columns)), shape=shape)
            loadings[name].eliminate_zeros()
        return cls(labels, loadings).at(np.ones(len(owner), dtype=bool))

    def at(self, items: np.ndarray) -> "Errors":
        """The errors of the marked items alone, without the normals that then move nothing."""
        loadings = {name: sparse.diags_array(items * 1.0) @ its for name, its in self.loadings.items()}
        used = np.flatnonzero(sum(abs(its).sum(axis=0) for its in loadings.values()))
        return Errors(self.labels[used], {name: sparse.csr_array(its)[:, used] for name, its in loadings.items()})

    def scaled(self, predictor: str, factors: np.ndarray) -> "Errors":
        """With each item's loadings in one predictor multiplied."""
        loadings = sparse.csr_array(sparse.diags_array(factors) @ self.loadings[predictor])
        return Errors(self.labels, self.loadings | {predictor: loadings})

    def averaged(self, predictor: str, groups: np.ndarray, is_given: np.ndarray) -> "Errors":
        """For a value that is common to each group of items: all take the mean error of those for which it is given."""
        codes, found = pd.factorize(groups)
        members, given = one_hot(codes, len(found)), one_hot(np.where(is_given, codes, -1), len(found))
        means = sparse.diags_array(1 / np.maximum(given.sum(axis=0), 1)) @ given.T @ self.loadings[predictor]
        return Errors(self.labels, self.loadings | {predictor: sparse.csr_array(members @ means)})


def stated_errors(table: pd.DataFrame, items: Items) -> dict[str, Errors]:
    """Those in a table of anchors. An item that has SDs but no joint error gets independent ones from those."""
    given, sds = anchored_quantities(table, items), anchored_quantities(table, items, "_sd")
    rows, implied = table.reindex(items.ids), implied_predictors(items, given)
    has_sds = np.any([(sd > 0).reshape(len(rows), -1).any(axis=1) for sd in sds.values()], axis=0)
    joint = rows[[name for name in rows if JOINT_ERROR.fullmatch(name)]].fillna(0.0).mul(has_sds, axis=0)
    shared, own = _joint_sources(joint, implied)
    own |= _independent_sources(given, sds, implied, has_sds & ~joint.any(axis=1).to_numpy())
    return _not_empty(
        {
            SHARED_ERROR: Errors.of(shared, items, np.zeros(len(rows), dtype=int), ["all items"]),
            OWN_ERROR: Errors.of(own, items, np.arange(len(rows)), items.ids),
        }
    )


def _not_empty(errors: Mapping[str, Errors]) -> dict[str, Errors]:
    return {name: its for name, its in errors.items() if len(its.labels)}


def _joint_sources(joint: pd.DataFrame, implied: ItemValues) -> tuple[Sources, Sources]:
    """The shared sources and the items' own, from the table's columns for them."""
    items = implied.rows.items
    shared: Sources = {}
    own: Sources = {}
    linear = {name: implied.linear(name) for name in items.predictors}
    for column, loading in joint.items():
        value, parameter, number = JOINT_ERROR.fullmatch(str(column)).groups()  # type: ignore[union-attr]
        moves = shared.setdefault(number, {}) if number else own.setdefault(parameter or value, {})
        for block, at in ((block, at) for block, at in implied.rows.parts if value in block.predictors):
            name = block.predictors[value]
            unit = block.parameters[value].link.steepness(linear[name][at]) if value in block.parameters else 1.0
            with np.errstate(all="ignore"):
                moved = np.where(np.isnan(linear[name][at]), 0, loading.to_numpy()[at] / unit)
            moves.setdefault(name, np.zeros(len(joint)))[at] = moved
    return shared, own


def _independent_sources(
    given: dict[str, np.ndarray], sds: dict[str, np.ndarray], implied: ItemValues, chosen: np.ndarray
) -> Sources:
    """A source for each column with an SD, by the delta method. One that only restates others moves nothing."""
    items, sources = implied.rows.items, {}
    for what in reported(items) if chosen.any() else ():
        sd = np.nan_to_num(sds[what.name]).reshape(len(chosen), -1) * chosen[:, None]
        for k in np.flatnonzero(sd.any(axis=0)):
            nudge = (_NUDGE * sd * (np.arange(sd.shape[1]) == k)).reshape(given[what.name].shape)
            moved = implied_predictors(items, given | {what.name: given[what.name] + nudge})
            sources[f"stated {what.name}" + f"_{k + 1}" * bool(what.axis)] = {
                name: np.round((moved.linear(name) - implied.linear(name)) / _NUDGE, 8) for name in items.predictors
            }
    return sources


def centring(implied: ItemValues, errors: Iterable[Errors]) -> dict[str, np.ndarray]:
    """What to add to each linear value so that the table's numbers are the means.

    The mean of a discrimination, say, lies above the exponential of its mean logarithm.
    """
    items, errors = implied.rows.items, list(errors)
    if not errors:
        return {name: np.zeros(len(items.ids)) for name in items.predictors}
    sd = {name: np.sqrt(sum(its.loadings[name].power(2).sum(axis=1) for its in errors)) for name in items.predictors}
    either_side = implied.rows.split(NUMPY, lambda name: implied.linear(name) + np.outer([-1, 1], sd[name]))
    with np.errstate(all="ignore"):
        around = ItemValues(implied.rows, either_side, NUMPY)
        means = implied_predictors(items, {what.name: around.get(what).mean(axis=0) for what in reported(items)})
        return {
            name: np.where(sd[name] > 0, np.nan_to_num(implied.linear(name) - means.linear(name)), 0.0) for name in sd
        }


def drift_errors(errors: Mapping[str, Errors], implied: ItemValues, is_freed: np.ndarray) -> dict[str, Errors]:
    """The errors with some anchors freed. Those keep their asymptotes, and any steps that all items share."""
    items = implied.rows.items
    moving = [name for name, parameter in items.parameters.items() if parameter.link is not LOGIT]
    moving += [name for name, series in items.series.items() if not series.is_common]
    sources = {}
    for name in moving:
        sd = _SLOPE_DRIFT_SD if name == DISCRIMINATION.name else _DRIFT_SD if name in items.parameters else 1.0
        sources[name] = {name: sd * is_freed * ~np.isnan(implied.linear(name))}
    drift = Errors.of(sources, items, np.arange(len(is_freed)), items.ids)
    return _not_empty({name: its.at(~is_freed) for name, its in errors.items()} | {DRIFT: drift})
