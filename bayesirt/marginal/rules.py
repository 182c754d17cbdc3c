"""The rules by which the sampler's likelihood deals with persons, and the choice between them."""

from bayesirt.marginal import constants
from bayesirt.marginal.cells import count_item_cells, sampled_cells
from bayesirt.marginal.costs import Costs, costs_of
from bayesirt.marginal.fast import at_points
from bayesirt.marginal.loads import obstacle_to_tiling, ranks_of_levels
from bayesirt.marginal.own_nodes import OwnNodes
from bayesirt.marginal.rule import Rule
from bayesirt.marginal.shared_grid import SharedGrid
from bayesirt.marginal.vector import Vector
from bayesirt.model.design import Design

# A test this long needs some 200 nodes, and by then each person is well enough known to sample.
MAX_TEST_LENGTH = 1000
# Placing the nodes takes the cube of this, and each effect needs a pair of them.
MAX_EFFECTS = 24
# With fewer responses than this to a cell, a table costs more than it saves.
MIN_RESPONSES_PER_CELL = 8
# The shared grid mixes best and needs no pilot run, so another rule must be this much cheaper.
_MIN_GAIN = 1.5


class SampledPersons(Rule):
    """The persons' effects are parameters, and there is nothing to integrate."""

    kernel = at_points.LOG_LIKELIHOOD

    @classmethod
    def of(cls, design: Design, shortcuts: bool = True) -> "SampledPersons":
        vector, cells = Vector(design, is_integrated=False), sampled_cells(design)
        return cls(vector, constants.at_points(cells, vector, cells.person_cell, shortcuts))


def _costs_if_grid_suits(design: Design) -> Costs | None:
    """It does if a person has one effect, and enough responses share each version of an item for a table to pay."""
    if not design.latent.is_one_number:
        return None
    data, n_cells = design.data, count_item_cells(design)
    return (
        costs_of(design, n_cells) if n_cells <= max(2 * len(data.items), len(data) / MIN_RESPONSES_PER_CELL) else None
    )


def suits_shared_grid(design: Design) -> bool:
    return _costs_if_grid_suits(design) is not None


def obstacle_to_integration(design: Design) -> str | None:
    """Why the persons must be sampled, or None. They are sampled too if it turns out that no rule is accurate."""
    if design.latent.residual is None:
        return "the model has no (1|person) in ability"
    if design.data.counts("person").max() > MAX_TEST_LENGTH:
        return f"persons have more than {MAX_TEST_LENGTH:,} responses"
    others = (effects for effects in design.latent.effects if effects is not design.latent.residual)
    n_effects = sum((ranks_of_levels(design, design.term_of(its.name)).max() + 1) * its.width for its in others)
    if n_effects + design.latent.residual.width > MAX_EFFECTS:
        return f"a person has more than {MAX_EFFECTS} effects"
    return obstacle_to_tiling(design)


def reason_to_sample(design: Design) -> str | None:
    """Why a fit samples the persons by default, or None."""
    if (obstacle := obstacle_to_integration(design)) or not (costs := _costs_if_grid_suits(design)):
        return obstacle
    return "that is quicker for so long a test" if _MIN_GAIN * costs.sampled < costs.shared_grid else None


def rule_for(design: Design, needs_persons: bool = False) -> Rule:
    """One that is accurate far and wide. With `needs_persons`, the persons' effects are sampled in any case."""
    if needs_persons or obstacle_to_integration(design):
        return SampledPersons.of(design)
    return SharedGrid.of(design) if suits_shared_grid(design) else OwnNodes.of(design)


def quickest_rule(design: Design, needs_persons: bool = False) -> Rule:
    """The same for our own sampler, which need only be accurate over the posterior."""
    if needs_persons or obstacle_to_integration(design):
        return SampledPersons.of(design)
    costs = _costs_if_grid_suits(design)
    is_on_grid = costs is not None and costs.shared_grid <= _MIN_GAIN * costs.own_nodes
    return SharedGrid.of(design).lean() if is_on_grid else OwnNodes.of(design)
