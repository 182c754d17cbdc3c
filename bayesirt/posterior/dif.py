"""Differential item functioning: items that are easier for one group than for another of equal ability."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirt import naming
from bayesirt.data.labels import code_ids
from bayesirt.design.build import build_design
from bayesirt.design.design import Design
from bayesirt.design.encoding import require_columns
from bayesirt.errors import ModelError
from bayesirt.posterior.draws import describe, labelled
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.posterior import Posterior
from bayesirt.predictors import at_items, evaluate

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
    if not design.fixed_persons and not any(by in term.columns for term in fixed):
        formulas["ability"] += f" + C(`{by}`)" + (f":`{design.traits.label}`" if design.traits else "")
    needs = [own for term in used["easiness"] for own in term.needs()]
    if used["easiness"].terms and frozenset(["item"]) not in needs:
        formulas["easiness"] += " + (1|item)"
    if not any({"item", by} <= own for own in needs):
        formulas["easiness"] += f" + (1|item:`{by}`)"
    if formulas == dict(design.spec.formulas) and design.spec.anchors is None:
        return design
    # Anchored items are freed, since fixing them would rule their DIF out.
    priors = {key: prior for key, prior in design.spec.priors.items() if design.spec.anchors is None}
    return build_design(replace(design.spec, formulas=formulas, anchors=None, priors=priors), data)


def dif_table(posterior: Posterior, by: str, size: float, probability: float, ci_prob: float) -> pd.DataFrame:
    """Each group against the first. The DIF of a trait's items averages zero, and the rest is the gap."""
    design, data, joint = posterior.design, posterior.design.data, Joint.of(posterior, _DRAWS)
    group, levels = code_ids(data.person_table[by], by)
    shape = (len(joint), design.classes, len(data.items), len(levels))
    shares = np.broadcast_to(naming.class_shares(design, joint.values), shape[:2])

    def pooled(name: str) -> np.ndarray:
        value = evaluate(at_items(design.predictors[name], data, group[data.person]), joint.values)
        return np.einsum(
            "skig,sk->sig", np.broadcast_to(value, (*shape[:2], shape[2] * shape[3])).reshape(shape), shares
        )

    easiness, slope, ability = pooled("easiness"), np.exp(pooled("discrimination")), joint.abilities()
    counts = np.bincount(
        data.item.astype(np.int64) * len(levels) + group[data.person], minlength=shape[2] * shape[3]
    ).reshape(shape[2:])
    tables = []
    for g, t in np.ndindex(len(levels) - 1, ability.shape[1]):
        items = np.flatnonzero((design.item_traits == t) & (counts[:, 0] > 0) & (counts[:, g + 1] > 0))
        difference, own = easiness[:, items, g + 1] - easiness[:, items, 0], slope[:, items, g + 1]
        shift = difference.sum(axis=1, keepdims=True) / np.maximum(own.sum(axis=1, keepdims=True), 1e-300)
        dif = difference - own * shift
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
