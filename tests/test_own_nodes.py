"""The integral on each person's own nodes against brute force, mirt's values and finite differences."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesirt as irt
from bayesirt.families.arrays import NUMPY
from bayesirt.marginal import own_nodes, points
from bayesirt.marginal.own_nodes import OwnNodes
from bayesirt.marginal.persons import draw_persons, integrate_persons
from bayesirt.marginal.rules import SampledPersons, rule_for
from bayesirt.marginal.shared_grid import SharedGrid
from bayesirt.model import naming
from bayesirt.model.predictors import abilities, log_class_priors
from bayesirt.model.values import taken
from bayesirt.model.variables import Coefficients
from bayesirt.sampling.tuned import Tuning
from benchmarks import trait_references
from tests.helpers import long_table, rated, responses
from tests.test_kernels import FORMATS, MODELS, build, observed, point

TWO = {"a": ["i1", "i2", "i3"], "b": ["i4", "i5", "i6"]}
CROSSED = {"a": ["i1", "i2", "i3", "i4"], "b": ["i4", "i5", "i6"]}
ANCHORS = pd.DataFrame({"easiness": [0.5, -0.3], "discrimination": [1.2, 0.8]}, ["i1", "i4"])
SEVERAL = {
    "random weights": lambda d: irt.rasch(d, "age + (1 + kind|person)", "seconds + (1|item)"),
    "slope by response": lambda d: irt.two_pl(d, "seconds + (1 + position|person)", spread="gender"),
    "effect on easiness": lambda d: irt.three_pl(d, easiness="1 + (1|item) + (0 + scale(seconds)|person)"),
    "anchored, by response": lambda d: irt.two_pl(
        d, "age * position + (1|person)", "seconds + gender + (1|item)", anchors=ANCHORS
    ),
    "testlets": lambda d: irt.two_pl(d, "(1|person) + (1|person:kind)"),
    "graded traits": lambda d: irt.graded(d, "gender + (1|school/person)", traits=TWO, spread="gender"),
    "partial credit, crossed": lambda d: irt.partial_credit(d, "gender + (1|person)", traits=CROSSED),
    "4pl, crossed": lambda d: irt.four_pl(d, "age + (1|school/person)", traits=CROSSED, spread="gender"),
    "graded, signed": lambda d: irt.graded(d, traits=CROSSED, signed=True),
    "nominal, crossed": lambda d: irt.nominal(d, traits=CROSSED),
    "formats": lambda d: irt.mixed_format(d, FORMATS, traits=TWO, correlated=False),
    "mixed, crossed": lambda d: irt.mixture(irt.two_pl(d, traits=CROSSED), 2, "gender"),
    "mixed growth": lambda d: irt.mixture(irt.rasch(d, "wave + (0 + wave|person)"), 2, shared=["easiness"]),
    "mixed testlets": lambda d: irt.mixture(irt.rasch(d, "(1|person) + (0 + kind||person)"), 2),
}


def several(name, persons=20):
    table = long_table(persons, 6).sample(frac=0.85, random_state=0)
    table["wave"] = np.where(table["position"] < 3, "t1", "t2")
    if any(word in name for word in ("graded", "partial", "nominal", "formats")):
        table = rated(table)
        table["response"] = np.minimum(table["response"], table["target"] + 1)
    with warnings.catch_warnings(action="ignore", category=irt.DataWarning):
        return SEVERAL[name](responses(table))


def values_at(rule, x):
    return rule.vector.values(x[: rule.vector.n_parameters]) | rule.vector.scale_values(x)


def on_product_grid(design, values, size=25):
    """Each person's log joint probability ``[node, class, person]``, and the values at each node."""
    n_persons, blocks = len(design.data.persons), design.person_blocks
    widths = [-(-len(block.members[0].levels) // n_persons) * block.width for block in blocks]
    axis, weights = special.roots_hermitenorm(size)
    grid, log_weights = (
        np.stack(np.meshgrid(*[its] * sum(widths)), -1).reshape(-1, sum(widths))
        for its in (axis, np.log(weights / weights.sum()))
    )
    for block, standard in zip(blocks, np.split(grid, np.cumsum(widths)[:-1], axis=1), strict=True):
        (effects,) = block.members
        owner = design.term_of(effects.name).grouping.keys["person"]
        of_level = standard.reshape(len(grid), 1, -1, block.width)[:, :, owner.groupby(owner, observed=True).cumcount()]
        values = values | block.from_standard(values, of_level)
    joint = observed(design, values) @ np.eye(n_persons)[design.data.person]
    return joint + log_class_priors(design, values, NUMPY, design.data.table("person")) + log_weights.sum(axis=1)[
        :, None, None
    ], values


@pytest.mark.parametrize("name", SEVERAL)
def test_the_likelihood_equals_a_product_grid(name):
    rule = OwnNodes.of(several(name).design)
    x = point(rule, 0, 0.4)
    expected = special.logsumexp(on_product_grid(rule.design, values_at(rule, x))[0], axis=(0, 1)).sum()
    assert rule.near(x).on(4096)(x)[0] == pytest.approx(expected, abs=0.005)
    assert rule.near(x).on(32)(x)[0] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("formulas", [("seconds + (1|person)",), ("(1|person)", "seconds + (1|item)")])
def test_single_precision_copes_with_any_unit_and_origin_of_a_covariate(formulas):
    table = long_table(20, 6)
    versions = (
        table.assign(seconds=table["seconds"] * unit + origin) for unit, origin in ((1, 0), (1e-7, 0), (9, 2e9))
    )
    first, *others = (OwnNodes.of(irt.two_pl(responses(its), *formulas).design) for its in versions)
    x = point(first, 0, 0.4)
    for other in others:
        np.testing.assert_allclose(np.append(*other(x)), np.append(*first(x)), atol=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if "fixed persons" not in name])
def test_with_one_effect_it_equals_the_shared_grid(name):
    design = build(name)
    grid = SharedGrid.of(design)
    x = point(grid, 1, 0.5)
    (value, gradient), (expected, slope) = OwnNodes.of(design).near(x).on(64)(x), grid(x)
    assert value == pytest.approx(expected, abs=0.002)
    np.testing.assert_allclose(gradient, slope, atol=0.002)


@pytest.mark.parametrize("name", SEVERAL)
def test_the_gradient_is_that_of_the_sum_however_poor_its_nodes(name):
    rule = OwnNodes.of(several(name).design)
    rule, x = rule.near(point(rule, 1, 0.5)).on(6), point(rule, 2, 0.5)
    numeric = [(rule(x + step)[0] - rule(x - step)[0]) / 0.02 for step in 0.01 * np.eye(len(x))]
    np.testing.assert_allclose(rule(x)[1], numeric, atol=0.005, rtol=0.002)


@pytest.mark.parametrize("name", ["slope by response", "4pl, crossed", "mixed growth", "mixed testlets"])
def test_the_persons_posteriors_equal_a_product_grid(name):
    rule = OwnNodes.of(several(name, persons=12).design)
    design, values = rule.design, values_at(rule, point(rule, 2, 0.4))
    joint, at_nodes = on_product_grid(design, values, 25 if "testlets" in name else 81)
    weights, ability = (
        special.softmax(joint, axis=0).repeat(design.latent.n_traits, axis=-1),
        abilities(design, at_nodes),
    )
    mean = (weights * ability).sum(axis=0)
    variance = (weights * (ability - mean) ** 2).sum(axis=0)

    draws = {key: np.broadcast_to(value, (2500, *value.shape)) for key, value in values.items()}
    ((_, found),) = integrate_persons(design, taken(draws, slice(300)))
    np.testing.assert_allclose(found.log_likelihood.mean(axis=0), special.logsumexp(joint, axis=(0, 1)), atol=0.001)
    np.testing.assert_allclose(
        found.membership.mean(axis=0), special.softmax(special.logsumexp(joint, axis=0), axis=0), atol=0.001
    )
    np.testing.assert_allclose(found.mean.mean(axis=0), mean, atol=0.002)
    np.testing.assert_allclose(found.variance.mean(axis=0), variance, rtol=0.01)
    np.testing.assert_allclose(found.quantile.var(axis=0), variance, rtol=0.04)
    drawn = abilities(design, draws | draw_persons(design, draws, np.random.default_rng(0))[0])
    standard = (drawn - mean) / np.sqrt(variance)
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.03)
    assert np.abs(np.corrcoef(standard[:, 0, :: design.latent.n_traits].T ** 2) - np.eye(12)).max() < 0.2


@pytest.mark.parametrize("name", trait_references.MODELS)
def test_the_likelihood_at_mirts_estimates(reference_data, name):
    model, parameters, expected = trait_references.at_estimates(name)
    rule = OwnNodes.of(model.design)
    values = naming.unnamed(rule.design, model.simulate(0, parameters).parameters, ())
    parts = [v.scaled(values[v.name]) if isinstance(v, Coefficients) else values[v.name] for v in rule.vector.variables]
    (x,) = rule.vector.with_scales(np.hstack(parts), {key: value[None] for key, value in values.items()})
    assert rule.near(x).on(16384).values([x])[0] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("n_dimensions", "n_nodes"), [(1, 6), (1, 64), (3, 6), (5, 32), (4, 1024)])
def test_points_have_the_normals_first_moments(n_dimensions, n_nodes):
    found = points.turned_for_each(n_dimensions, n_nodes, 2)
    ahead, weights = found.standard.reshape(2, n_dimensions, n_nodes // 2, -1), np.exp(found.log_weights)
    standard = np.concatenate([ahead, -ahead], axis=2)
    assert weights.sum() == pytest.approx(1, abs=1e-5)
    assert np.abs(np.einsum("sdnp,senp,n->spde", standard, standard, weights) - np.eye(n_dimensions)).max() < 1e-5


def test_absurd_parameters_are_rejected():
    rule = OwnNodes.of(several("graded traits").design)
    assert [rule(np.full(rule.vector.size, value))[0] for value in (1e3, -1e7, np.nan)] == [-np.inf] * 3


def test_too_few_nodes_are_noticed_and_persons_are_sampled_where_no_number_will_do(monkeypatch):
    design = irt.two_pl(responses(long_table(200, 8, slopes=2.5)), "(1|person) + (1|person:target)").design
    rule = Tuning.of(design).rule
    assert rule.error <= own_nodes.MAX_ERROR
    vectors = np.random.default_rng(0).normal(0, 0.2, (20, rule.vector.size))
    poor = replace(rule, tangent=None).near(-3 * vectors[0] - 0.5).on(8)
    better = poor.refined(vectors)
    assert better.n_nodes > 8
    assert np.std(better.values(vectors) - better.on(8192).values(vectors)) < own_nodes.MAX_ERROR

    for bound in ("_PLANNED_ERROR", "MAX_ERROR"):
        monkeypatch.setattr(own_nodes, bound, 1e-9)
    monkeypatch.setattr(own_nodes, "_CHEAP_TERMS", 0)
    assert isinstance(Tuning.of(design).rule, SampledPersons)


def test_the_rule_follows_the_model():
    table = long_table(30, 30)
    kinds = {
        "(1|person)": SharedGrid,
        "seconds + (1|person)": OwnNodes,
        "(1 + kind|person)": OwnNodes,
        "(1|person) + (1|person:pair)": OwnNodes,
        "(1|person) + (1|person:most)": SampledPersons,
    }
    number = table["item"].str[1:].astype(int)
    data = responses(table.assign(pair=number // 2, most=np.minimum(number, 26)))
    assert {formula: type(rule_for(irt.rasch(data, formula).design)) for formula in kinds} == kinds
