"""From a `Spec` and the user's data to a `Design`, with all the checks of a new model.

A saved fit passed the checks of its own day, so it is rebuilt by `build_design` alone.
"""

from functools import partial

from bayesirt.data import names, screening
from bayesirt.data.responses import Responses
from bayesirt.data.settling import ADVICE, settle_for_model
from bayesirt.errors import warn
from bayesirt.model.anchor_errors import OWN_ERROR, SHARED_ERROR
from bayesirt.model.anchor_table import anchored_labels, check_anchors
from bayesirt.model.build import build_design, items_of
from bayesirt.model.design import Design
from bayesirt.model.occasions import in_order
from bayesirt.model.spec import Spec
from bayesirt.model.traits import pattern_of, require_identified


def checked_design(spec: Spec, data: Responses) -> Design:
    """Settle what the data's codes mean under this model, and build it."""
    families = dict(zip(data.items.tolist(), spec.families_of(data.items), strict=True))
    kinds = {item: family.categories for item, family in families.items()}
    anchors = {} if spec.anchors is None else anchored_labels(spec.anchors, families)
    advice = ("An anchored item has the anchors' categories. " if anchors else "") + ADVICE
    data = data.settled(partial(settle_for_model, kinds=kinds, anchors=anchors), advice)
    data = data.with_options([item for item, kind in kinds.items() if kind == "options"])
    screening.require_binary(data, [kind == "binary" for kind in kinds.values()])
    if spec.anchors is not None:
        check_anchors(spec.anchors, items_of(spec, data))
    design = build_design(spec, data)
    if spec.traits is not None and spec.anchors is None and (design.has_item_slopes or design.latent.loadings):
        require_identified(pattern_of(spec, data.items), spec.correlated, design.sd_is_unit)
    return design


def warn_of_weaknesses(design: Design) -> None:
    """Warn of what in the data would leave this model's estimates to its priors."""
    data = design.data
    if not data.is_answered:
        return
    if OWN_ERROR in design.anchor_errors and SHARED_ERROR not in design.anchor_errors:
        warn(
            "The anchors have SDs but no columns `error_..._shared_1`, so their errors are taken as independent. That "
            "leaves out the error in their common origin and unit. Give the earlier fit, or the whole of its items()."
        )
    if design.spec.anchors is not None and design.sd_is_unit:
        warn(
            "The anchors have no discriminations, so they set the origin but not the unit, which is the new persons' "
            "SD. If they come from a Rasch model, give them a column `discrimination` of 1."
        )
    estimated = design.predictors["easiness"].is_free(data.table("item"))
    screening.warn_of_oddities(data, estimated)
    if not design.spec.signed:
        screening.warn_of_opposed_items(data, design.scorers(), design.item_traits)
    for name in sorted(design.uses.labels - {"person", "item"}):
        names.warn_of_twins(data.column(name).unique().tolist(), f"levels of {name}")
    for name in design.latent.of_occasions.occasion if design.latent.has_occasions else ():
        column = data.cells([name])[0][name]
        if (earliest := in_order(column)[1][0]) != column.iloc[0]:
            warn(
                f"Text is in alphabetical order, so the first {name} is {column.iloc[0]}, not {earliest}. It is the "
                f"baseline and the unit, and loadings and omega are taken at it. To choose, make {name} a Categorical."
            )
    if len(data.persons) == 1:
        warn(
            "One person says nothing of the population, so their ability is that of the responses and of the "
            f"prior on the anchors' scale: {design.ability_priors}. To state your own, give priors=; to use an earlier "
            "cohort's distribution, use its fit's score()."
        )
    beyond_easiness = sum("item" in design.predictors[name].columns for name in list(design.items.parameters)[1:])
    if len(data.items) <= 1 + beyond_easiness and estimated.all() and design.categories.max() == 2:
        warn(
            f"With {len(data.items)} items this model is only weakly identified: it has more item parameters "
            "than the answer patterns can determine, so the priors decide. Add items or use a simpler model."
        )
