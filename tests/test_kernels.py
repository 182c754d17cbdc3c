"""The compiled likelihoods against brute force, published values and finite differences."""

import gzip
import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesirt as irt
from bayesirt.families.arrays import NUMPY
from bayesirt.marginal.fast import lanes
from bayesirt.marginal.fast.interpolated import MAX_ERROR
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.persons import draw_persons, integrate_persons
from bayesirt.marginal.rules import SampledPersons, rule_for
from bayesirt.marginal.shared_grid import SharedGrid
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import Rows, log_class_priors
from tests.helpers import long_table, rated, responses, stand_in_fit

ANCHORS = pd.DataFrame({"easiness": [0.3, -1.0], "discrimination": [0.7, 2.0]}, ["i1", "i4"])
FORMATS = {"i1": "two_pl", "i2": "three_pl", "i3": "graded", "i4": "graded"}
FORMATS |= {"i5": "generalised_partial_credit", "i6": "graded"}
PINNED = json.loads(gzip.decompress((Path(__file__).parent / "fixtures/densities.json.gz").read_bytes()))
MODELS = {
    "rasch": lambda d: irt.rasch(d, "age + (1|school/person)", "kind + (1|target/item)"),
    "rasch, person terms in easiness": lambda d: irt.rasch(d, "position + (1|person)", "age + (1 + gender|item)"),
    "2pl": lambda d: irt.two_pl(
        d, "age + position + (1|school/person)", "0 + item", "gender + (1|item)", spread="gender"
    ),
    "2pl, anchored": lambda d: irt.two_pl(d, "gender + (1|person)", anchors=ANCHORS),
    "2pl, anchors with errors": lambda d: irt.two_pl(d, anchors=stand_in_fit(irt.two_pl(d)).items(["i1", "i4"])),
    "2pl, fixed persons": lambda d: irt.two_pl(d, "0 + person", "0 + (1|item)"),
    "3pl": lambda d: irt.three_pl(d, "gender + (1|person)", guessing="kind + (1|item)"),
    "3pl, fixed guessing": lambda d: irt.three_pl(d, guessing=pd.Series([0, 0.25] * 3, d.items)),
    "graded": lambda d: irt.graded(d, "(1|school/person)", "1 + (1 + gender|item)"),
    "partial credit": lambda d: irt.partial_credit(d, discrimination="1 + (1|item)"),
    "rating scale": lambda d: irt.rating_scale(d, "age + (1|person)"),
    "mixed rasch": lambda d: irt.mixture(irt.rasch(d, "age + (1|school/person)"), 3, "gender + (1|school)"),
    "mixed 2pl, shared easiness": lambda d: irt.mixture(irt.two_pl(d), 2, "age * gender", shared=["easiness"]),
    "mixed graded": lambda d: irt.mixture(irt.graded(d), 2),
    "nominal": lambda d: irt.nominal(d, "position + (1|school/person)", "gender + (1|item)"),
    "mixed nominal": lambda d: irt.mixture(irt.nominal(d), 2, shared=["discrimination"]),
    "4pl": lambda d: irt.four_pl(d, "gender + (1|person)", ceiling=pd.Series([1, 0.9, np.nan] * 2, d.items)),
    "formats": lambda d: irt.mixed_format(d, FORMATS, "age + (1|person)", discrimination="kind + (1|item)"),
    "mixed formats": lambda d: irt.mixture(irt.mixed_format(d, FORMATS | {"i1": "rasch", "i4": "nominal"}), 2),
    "2pl, correlated": lambda d: irt.two_pl(d, easiness="1 + (1|i|item)", discrimination="1 + (1|i|item)"),
}
SEVERAL = {
    "random weights": lambda d: irt.rasch(d, "age + (1 + kind|person)", "seconds + (1|item)"),
    "graded traits": lambda d: irt.graded(d, "gender:kind + (0 + kind|person)", spread="gender"),
    "spread by trait": lambda d: irt.rasch(d, "(0 + kind|person)", spread="gender:kind"),
}


def build(name, seed=0, missing=0.15, persons=25):
    table = long_table(persons, 6, seed).sample(frac=1 - missing, random_state=seed)
    if any(word in name for word in ("graded", "partial", "rating", "nominal", "formats")):
        # Items of two, three and four categories.
        table = rated(table, seed)
        table["response"] = np.minimum(table["response"], table["target"] + 1)
    scores = {"i1": [0, 1], "i2": [0, 1]} if "rating" in name else None
    with (
        warnings.catch_warnings(action="ignore", category=irt.DataWarning),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("bayesirt.marginal.rules.MIN_RESPONSES_PER_CELL", 1e-9)
        return (MODELS | SEVERAL)[name](responses(table, scores=scores)).design


def point(likelihood, seed, size=0.7):
    return np.random.default_rng(seed).normal(0, size, likelihood.vector.size)


def observed(design, values):
    """Each response's log-probability by the plain definition, ``[..., class, response]``."""
    return Rows.of_responses(design).log_probabilities(values)[..., np.arange(len(design.data)), design.data.score]


def by_enumeration(design, values, sds):
    """Each person's log joint probability of each class and each of 1,201 abilities, and those abilities."""
    z, n = np.linspace(-12, 12, 1201), len(design.data.persons)
    own = z[:, None, None] * sds[:, None] * np.ones(n)
    joint = observed(design, values | {RESIDUAL: own}) @ np.eye(n)[design.data.person]
    joint += log_class_priors(design, values, NUMPY, design.data.table("person"))
    return joint + (stats.norm.logpdf(z) + np.log(z[1] - z[0]))[:, None, None], own


def split(likelihood, x):
    vector = likelihood.vector
    sds = np.exp(x[vector.n_parameters :]) if vector.n_scales else np.array(vector.design.latent.residual.sds)
    return vector.values(x[: vector.n_parameters]), sds


def fine_rule(design, integrate, shortcuts=True):
    return SharedGrid.of(design, shortcuts).on(Grid(2, 9)) if integrate else SampledPersons.of(design, shortcuts)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), missing=st.sampled_from([0, 0.3]), size=st.sampled_from([0.3, 0.8]))
def test_the_integrated_likelihood_equals_enumeration(name, seed, missing, size):
    design = build(name, seed, missing)
    for shortcuts in (True, False):
        likelihood = SharedGrid.of(design, shortcuts=shortcuts).on(Grid(1, 11))
        x = point(likelihood, seed, size)
        expected = special.logsumexp(by_enumeration(design, *split(likelihood, x))[0], axis=(0, 1)).sum()
        assert likelihood(x)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS | SEVERAL if "mixed" not in name])
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), size=st.sampled_from([0.3, 1.5]))
def test_the_explicit_likelihood_equals_the_definition(name, seed, size):
    likelihood = SampledPersons.of(build(name, seed))
    x = point(likelihood, seed, size)
    assert likelihood(x)[0] == pytest.approx(observed(likelihood.design, likelihood.vector.values(x)).sum(), rel=1e-10)


@pytest.mark.parametrize("name", MODELS | SEVERAL)
def test_gradients_match_finite_differences(name):
    for integrate in [True] * (name in MODELS) + [False] * ("mixed" not in name):
        likelihood = fine_rule(build(name), integrate)
        x = point(likelihood, 1, 0.5)
        numeric = [(likelihood(x + step)[0] - likelihood(x - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(x))]
        np.testing.assert_allclose(likelihood(x)[1], numeric, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in MODELS if "fixed persons" not in name])
@pytest.mark.parametrize("grid", [Grid(1, 9), Grid(size=48)])
def test_single_precision_gives_what_double_does(name, grid):
    double = SharedGrid.of(build(name, persons=70)).on(grid)
    x = point(double, 1, 0.4)
    np.testing.assert_allclose(np.hstack(replace(double, is_single=True)(x)), np.hstack(double(x)), atol=3e-4)


@pytest.mark.parametrize("name", PINNED)
def test_densities_and_gradients_are_those_of_the_first_release(name):
    pinned = PINNED[name]
    for path in pinned.keys() - {"textbook"}:
        likelihood = fine_rule(build(name), path == "integrated")
        x, gradient = (np.concatenate([*map(np.ravel, pinned[path][part].values())]) for part in ("point", "gradient"))
        assert likelihood(x)[0] == pytest.approx(pinned[path]["log_density"], abs=1e-7)
        np.testing.assert_allclose(likelihood(x)[1], gradient, atol=1e-7)


@pytest.mark.parametrize("sd", [0.3, 0.02, 0.002, 1e-9])
def test_the_likelihood_stays_right_as_the_person_sd_vanishes(sd):
    likelihood = SharedGrid.of(build("rasch"))
    x = point(likelihood, 0)
    x[-1] = np.log(sd)
    expected = special.logsumexp(by_enumeration(likelihood.design, *split(likelihood, x))[0], axis=(0, 1)).sum()
    assert likelihood(x)[0] == pytest.approx(expected, abs=1e-4)


def test_long_tests_do_not_underflow():
    likelihood = SharedGrid.of(irt.three_pl(responses(long_table(3, 1500))).design)
    x = point(likelihood, 0, 0.3)
    expected = special.logsumexp(by_enumeration(likelihood.design, *split(likelihood, x))[0], axis=(0, 1)).sum()
    assert likelihood(x)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("value", [1e3, -1e7, np.nan, np.inf])
def test_absurd_parameters_are_rejected(value):
    likelihood = SharedGrid.of(build("2pl"))
    assert likelihood(np.full(len(point(likelihood, 0)), value))[0] == -np.inf


@pytest.mark.parametrize(
    ("ordinal", "binary"),
    [(irt.graded, irt.two_pl), (irt.partial_credit, irt.rasch), (irt.rating_scale, irt.rasch)],
)
def test_with_two_categories_each_family_is_its_binary_twin(base, ordinal, binary):
    models = [builder(responses(base), "gender + (1|person)") for builder in (ordinal, binary)]
    pd.testing.assert_frame_equal(*(model.priors() for model in models))
    first, second = (rule_for(model.design) for model in models)
    x = point(first, 0)
    np.testing.assert_allclose(np.hstack(first(x)), np.hstack(second(x)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "builder", "expected"),
    [
        ("lsat7_2pl", irt.two_pl, -2658.805114),
        ("science_graded", irt.graded, -1608.869411),
        ("science_gpcm", irt.partial_credit, -1612.681598),
    ],
)
def test_the_likelihood_at_mirts_estimates(reference_data, name, builder, expected):
    known = json.loads((reference_data / "reference" / f"{name}.json").read_text())
    data = irt.read_responses(reference_data / known["data_file"], person="person")
    table = pd.DataFrame(
        {item: {key: own["estimate"] for key, own in entry.items()} for item, entry in known["items"].items()}
    ).T
    steps = table.filter(regex=r"^d\d?$").to_numpy()
    steps = np.diff(steps, prepend=0) if name.endswith("gpcm") else steps
    anchors = (
        pd.DataFrame(steps, table.index).rename(columns=lambda k: f"easiness_{k + 1}").assign(discrimination=table["a"])
    )
    # With every item anchored, the zero vector is a standard normal population.
    likelihood = rule_for(builder(data, discrimination="1", anchors=anchors).design)
    assert likelihood.on(Grid(2, 9))(np.zeros(2))[0] == pytest.approx(expected, abs=1e-5)
    assert likelihood(np.zeros(2))[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["rasch, person terms in easiness", "2pl, anchored", "graded", "mixed rasch"])
def test_the_person_integral_equals_enumeration(name, monkeypatch):
    monkeypatch.setattr("bayesirt.marginal.rules.MIN_RESPONSES_PER_CELL", 1e-9)
    design = build(name)
    likelihood = SharedGrid.of(design)
    values, sds = split(likelihood, point(likelihood, 2, 0.5))
    joint, own = by_enumeration(design, values, sds)
    weights = special.softmax(joint, axis=0)
    mean = (weights * own).sum(axis=0)
    variance = (weights * (own - mean) ** 2).sum(axis=0)

    draws = {
        key: np.broadcast_to(value, (3000, *value.shape))
        for key, value in (values | {"ability_person_sd": sds[:, None]}).items()
    }
    ((_, found),) = integrate_persons(design, draws)
    np.testing.assert_allclose(found.log_likelihood[0], special.logsumexp(joint, axis=(0, 1)), atol=1e-6)
    np.testing.assert_allclose(
        found.membership[0], special.softmax(special.logsumexp(joint, axis=0), axis=0), atol=1e-6
    )
    np.testing.assert_allclose(found.variance[0], variance, atol=1e-5)
    np.testing.assert_allclose(found.quantile.mean(axis=0), found.mean[0], atol=0.01)
    np.testing.assert_allclose(found.quantile.var(axis=0), variance, rtol=0.02)
    residuals = draw_persons(design, draws, np.random.default_rng(0))[0][RESIDUAL]
    standard = (residuals - mean) / np.sqrt(variance)
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.012)
    assert len(np.unique(residuals[:, 0, 0])) == 3000


def test_the_vectorisable_exp_and_log():
    x = np.random.default_rng(0).uniform(-299, 699, 2000)
    np.testing.assert_allclose([lanes.exp(value) for value in x], np.exp(x), rtol=1e-14)
    np.testing.assert_allclose([lanes.log(value) for value in np.exp(x / 50)], x / 50, atol=1e-14)


def test_lanes_agree_with_numpy():
    @numba.njit
    def both(x, out):
        own = lanes.load(x, 3)
        lanes.store(out, 1, lanes.log(1.0 + lanes.exp(min(own, 2.0))) / max(0.5, own * own) - own)
        return lanes.sum_of(own), lanes.max_of(own)

    for x in np.random.default_rng(0).normal(0, 3, (40, 12)):
        own, out = x[3:11], np.zeros(10)
        assert both(x, out) == pytest.approx((own.sum(), own.max()), abs=1e-13)
        expected = np.logaddexp(0, np.minimum(own, 2)) / np.maximum(0.5, own**2) - own
        np.testing.assert_allclose(out, [0, *expected, 0], atol=1e-13)


@settings(max_examples=12)
@given(seed=st.integers(0, 1000), size=st.sampled_from([0.3, 1.0]), builder=st.sampled_from([irt.rasch, irt.two_pl]))
def test_shortcuts_for_many_persons_equal_the_general_kernels(seed, size, builder):
    table = long_table(1500, 12, seed)
    design = builder(responses(table.drop(table.index[::997])), "age + (1|school/person)").design
    for integrate in (True, False):
        quick, general = (fine_rule(design, integrate, shortcuts) for shortcuts in (True, False))
        x = point(quick, seed, size)
        assert quick(x)[0] == pytest.approx(general(x)[0], abs=1500 * MAX_ERROR)
        np.testing.assert_allclose(quick(x)[1], general(x)[1], atol=2e-3, rtol=1e-6)


@pytest.mark.parametrize("builder", [irt.rasch, irt.two_pl])
@pytest.mark.parametrize("items", [3, 40])
def test_interpolation_keeps_to_the_error_that_it_claims(builder, items):
    rule = SharedGrid.of(builder(responses(long_table(1000, items)), "age + (1|person)").design)
    plain = replace(rule, constants=rule.constants._replace(may_interpolate=0))
    errors = [abs(rule(x)[0] - plain(x)[0]) for x in (point(rule, seed, 0.4) for seed in range(8))]
    assert 0 < max(errors) < 1000 * MAX_ERROR


def test_the_kernels_stay_within_their_arrays():
    code = """
from tests.test_kernels import *
interpolated = irt.rasch(responses(long_table(999, 7)), "age + (1|person)").design
for design in (build("mixed formats"), build("2pl"), interpolated):
    rule = SharedGrid.of(design).lean()
    assert np.isfinite(rule(point(rule, 0))[0])
for name in ("formats", "2pl"):
    rule = SampledPersons.of(build(name))
    assert np.isfinite(rule(point(rule, 0))[0])
from tests.test_own_nodes import OwnNodes, several
for name in ("formats", "4pl, crossed", "mixed testlets", "effect on easiness"):
    rule = OwnNodes.of(several(name).design)
    assert np.isfinite(rule(point(rule, 0))[0])
with pytest.raises(IndexError):
    numba.njit(lambda x: lanes.sum_of(lanes.load(x, 1)))(np.zeros(lanes.WIDTH))
"""
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_OPT": "0",
    }  # which are cached apart from the usual code
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent.parent, env=environment, check=True)
