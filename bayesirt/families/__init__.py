"""The response families, one to a module. `base` says what one is made of."""

from bayesirt.families.base import Family
from bayesirt.families.four_pl import FOUR_PL
from bayesirt.families.graded import GRADED
from bayesirt.families.logistic import RASCH, TWO_PL
from bayesirt.families.nominal import NOMINAL
from bayesirt.families.partial_credit import GENERALISED_PARTIAL_CREDIT, PARTIAL_CREDIT, RATING_SCALE
from bayesirt.families.three_pl import THREE_PL

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        RASCH,
        TWO_PL,
        THREE_PL,
        FOUR_PL,
        GRADED,
        PARTIAL_CREDIT,
        GENERALISED_PARTIAL_CREDIT,
        RATING_SCALE,
        NOMINAL,
    )
}
