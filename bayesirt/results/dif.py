"""Differential item functioning: items that are easier for one group than for another of equal ability."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirt.data.labels import code_ids
from bayesirt.errors import ConvergenceWarning, ModelError, warn
from bayesirt.formula.encoding import require_columns
from bayesirt.model import naming
from bayesirt.model.build import build_design
from bayesirt.model.design import Design
from bayesirt.model.predictors import at_items, discrimination_from, evaluate
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.summaries import describe, labelled
from bayesirt.sampling.record import Request
from bayesirt.sampling.run import run

MAX_GROUPS = 20
_DRAWS = 2000


def with_dif(design: Design, by: str) -> Design:
    """The model with the groups' gap in ability and pooled DIF, where it does not have them already."""
    data = design.data
    require_columns(data, [by], "by=")
    if data.levels[by] != "person" or not 2 <= data.table("person")[by].nunique() <= MAX_GROUPS:
        raise ModelError(f"DIF needs a column that puts persons into 2 to {MAX_GROUPS} groups, and {by!r} does not.")
    formulas, used = dict(design.spec.formulas), design.predictors
    fixed = [term for name in ("ability", "easiness") for term in used[name] if term.grouping is None]
    if not design.latent.has_fixed_persons and not any(by in term.columns for term in fixed):
        formulas["ability"] += f" + C(`{by}`)" + (f":`{design.latent.traits.label}`" if design.latent.traits else "")
    needs = [columns for term in used["easiness"] for columns in term.needs()]
    if used["easiness"].terms and frozenset(["item"]) not in needs:
        formulas["easiness"] += " + (1|item)"
    if not any({"item", by} <= columns for columns in needs):
        formulas["easiness"] += f" + (1|item:`{by}`)"
    if formulas == dict(design.spec.formulas) and design.spec.anchors is None:
        return design
    # Anchored items are freed, since fixing them would rule their DIF out.
    priors = {key: prior for key, prior in design.spec.priors.items() if design.spec.anchors is None}
    return build_design(replace(design.spec, formulas=formulas, anchors=None, priors=priors), data)


def dif(draws: Draws, by: str, size: float, probability: float, ci_prob: float, request: Request) -> pd.DataFrame:
    """The table, from a refit if the model lacks the terms for it."""
    if not (size >= 0 and 0 < probability < 1):
        raise ModelError("size cannot be negative, and probability must lie between 0 and 1.")
    if (design := with_dif(draws.design, by)) is not draws.design:
        if draws.record.extension is not None:
            raise ModelError("DIF needs a refit, which cannot carry added variables. Use the model without them.")
        draws = Draws.of(design, run(design, request))
    if not draws.diagnosis.ok:
        warn("\n".join([f"The DIF model: {draws.diagnosis.verdict}", *draws.diagnosis.problems]), ConvergenceWarning)
    return _table(draws, by, size, probability, ci_prob)


def _table(draws: Draws, by: str, size: float, probability: float, ci_prob: float) -> pd.DataFrame:
    """Each group against the first. The DIF of a trait's items averages zero, and the rest is the gap."""
    design, data, joint = draws.design, draws.design.data, Joint.of(draws, _DRAWS)
    group, levels = code_ids(data.person_table[by], by)
    shape = (len(joint), design.classes, len(data.items), len(levels))
    shares = np.broadcast_to(naming.class_shares(design, joint.values), shape[:2])

    def pooled(name: str) -> np.ndarray:
        value = evaluate(at_items(design.predictors[name], data, group[data.person]), joint.values)
        return np.einsum(
            "skig,sk->sig", np.broadcast_to(value, (*shape[:2], shape[2] * shape[3])).reshape(shape), shares
        )

    easiness, slope, ability = (
        pooled("easiness"),
        discrimination_from(design, pooled("discrimination")),
        joint.abilities(),
    )
    counts = np.bincount(
        data.item.astype(np.int64) * len(levels) + group[data.person], minlength=shape[2] * shape[3]
    ).reshape(shape[2:])
    tables = []
    for g, t in np.ndindex(len(levels) - 1, ability.shape[1]):
        items = np.flatnonzero((design.item_traits == t) & (counts[:, 0] > 0) & (counts[:, g + 1] > 0))
        if not len(items):
            continue
        difference, slopes = easiness[:, items, g + 1] - easiness[:, items, 0], slope[:, items, g + 1]
        shift = difference.sum(axis=1, keepdims=True) / slopes.sum(axis=1, keepdims=True)
        dif = difference - slopes * shift
        gap = (
            ability[:, t, group == g + 1].mean(axis=1, keepdims=True)
            - ability[:, t, group == 0].mean(axis=1, keepdims=True)
            + shift
        )
        table = describe(dif, ci_prob, "dif").assign(p_exceeds=(np.abs(dif) > size).mean(axis=0))
        table = table.assign(flagged=table["p_exceeds"] > probability, **describe(gap, ci_prob, "gap").iloc[0])
        table.insert(0, "groups", f"{levels[g + 1]} - {levels[0]}")
        tables.append(table.set_axis(data.items[items]))
    found = labelled(pd.concat(tables), ci_prob)
    found.attrs |= {"by": by, "size": size}
    return found
