"""PyMC's own verbs on the two graphs, extended models, and fits from a user's own run."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import bayesirt as irt
from bayesirt.families.arrays import NUMPY
from tests.helpers import fitted, long_table, responses, stand_in_fit
from tests.test_kernels import PINNED, build, observed

pytestmark = pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
QUIET = {"progressbar": False, "random_seed": 1}


@pytest.fixture
def interpreted():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield {"compile_kwargs": {"mode": "FAST_COMPILE"}}


@pytest.mark.parametrize("name", ["2pl", "graded traits", "formats", "nominal", "2pl, correlated", "2pl, anchored"])
def test_the_textbook_graph_takes_a_fits_draws(interpreted, name):
    fit = stand_in_fit(irt.Model(build(name)))
    graph = fit.model.to_pymc(integrate=False)
    assert {variable.name for variable in graph.free_RVs} <= set(fit.idata.posterior)
    found = pm.compute_log_likelihood(
        fit.idata, model=graph, extend_inferencedata=False, progressbar=False, **interpreted
    )
    np.testing.assert_allclose(found["response"], observed(fit.draws.design, fit.draws.complete)[:, :, 0], atol=1e-9)


def test_a_mixtures_textbook_graph_redraws_nothing():
    fit = stand_in_fit(irt.Model(build("mixed rasch")))
    assert {variable.name for variable in fit.model.to_pymc(integrate=False).free_RVs} <= set(fit.idata.posterior)


def test_posterior_predictions_follow_the_persons_and_items(rasch_fit):
    fit = rasch_fit
    tree = fit.idata.isel(draw=slice(None, None, 20), missing_dims="ignore")
    found = pm.sample_posterior_predictive(tree, fit.model.to_pymc(integrate=False), **QUIET)
    table = fit.idata["observed_data"].to_dataset().to_dataframe()
    table["predicted"] = found["posterior_predictive"]["response"].mean(("chain", "draw"))
    means = table.groupby("item")[["response", "predicted"]].mean()
    np.testing.assert_allclose(means["predicted"], means["response"], atol=0.02)
    assert table.groupby("person")[["response", "predicted"]].mean().corr().iloc[0, 1] > 0.95


def test_do_acts_on_each_named_quantity(interpreted):
    graph = irt.three_pl(responses(long_table(400, 4)), "gender + (1|school/person)").to_pymc(integrate=False)
    given = {"ability": np.full(400, 0.5), "discrimination": np.full(4, 2.0), "guessing": np.full(4, 0.2)}
    chances = 0.2 + 0.8 * stats.logistic.cdf(1.0 + np.array([-3.0, -1, 0, 2]))
    for name, value in {"easiness": [-3.0, -1, 0, 2], "difficulty": [1.5, 0.5, 0, -1]}.items():
        changed = pm.do(graph, given | {name: np.array(value)})
        drawn = pm.sample_prior_predictive(10, changed, random_seed=1, **interpreted)["prior_predictive"]["response"]
        np.testing.assert_allclose(drawn.to_numpy().reshape(-1, 4).mean(axis=0), chances, atol=0.025)


def test_the_tuned_graph_says_which_graph_to_use(rasch_fit):
    graph = rasch_fit.model.to_pymc()
    tree = pm.sample(300, tune=200, model=graph, chains=2, cores=2, nuts_sampler="pymc", mp_ctx="spawn", **QUIET)
    for verb in (
        lambda: pm.sample_prior_predictive(2, graph),
        lambda: pm.sample_posterior_predictive(tree, graph, **QUIET),
        lambda: pm.sample_posterior_predictive(rasch_fit.idata, graph, **QUIET),
        lambda: pm.compute_log_likelihood(tree, model=graph, progressbar=False),
        lambda: pm.do(graph, {"ability": np.zeros(300)}),
        lambda: pm.do(graph, {"easiness": np.zeros(12)}).logp(),
    ):
        with pytest.raises(irt.ModelError, match=r"integrate=False"):
            verb()
    assert "ability --> response" in pm.model_to_mermaid(rasch_fit.model.to_pymc(integrate=False))

    with pytest.warns(irt.ConvergenceWarning, match="ESS"):
        fit = rasch_fit.model.from_pymc(tree)
    assert fit.path == "integrated"
    ours, theirs = fit.items(), rasch_fit.items()
    assert (abs(ours["easiness"] - theirs["easiness"]) < 0.25 * theirs["easiness_sd"]).all()
    np.testing.assert_allclose(fit.persons()["ability"], rasch_fit.persons()["ability"], atol=0.05)
    older = responses(rasch_fit.data.to_frame().assign(age=lambda t: t["age"] * 2))
    changes = {"easiness": "1 + (1|item)", "spread": "age", "data": older, "priors": {"sd": irt.Prior("HalfNormal")}}
    for other in (rasch_fit.model.update(**{name: value}) for name, value in changes.items()):
        with pytest.raises(irt.ModelError, match="trace"):
            other.from_pymc(tree)


def test_the_summary_starts_with_the_coefficients(rasch_fit):
    assert list(rasch_fit.idata.posterior)[:2] == ["ability_coef", "easiness_coef"]
    table = rasch_fit.idata["observed_data"].to_dataset().to_dataframe()
    assert (
        table[["person", "item"]].to_numpy().tolist()
        == rasch_fit.data.to_frame()[["person", "item"]].to_numpy().tolist()
    )


def has_same_coordinates(pinned):
    """Correlations have other coordinates now. The next test and those of the two graphs cover them."""
    return "textbook" in pinned and not any("cholesky" in name for name in pinned["textbook"]["point"])


@pytest.mark.parametrize("name", [name for name in PINNED if has_same_coordinates(PINNED[name])])
def test_textbook_densities_are_those_of_the_first_release(interpreted, name):
    graph, pinned = irt.Model(build(name)).to_pymc(integrate=False), PINNED[name]["textbook"]
    old_names = {value.name: re.sub("_(effect|raw)_standard__$", "_z", value.name) for value in graph.value_vars}
    assert set(old_names.values()) == set(pinned["point"])
    point = {
        new: np.reshape(pinned["point"][old_names[new]], start.shape) for new, start in graph.initial_point().items()
    }
    assert graph.compile_logp()(point) == pytest.approx(pinned["log_density"], abs=1e-8)


def test_partial_correlations_give_the_lkj_prior():
    model = irt.rasch(responses(long_table(20, 6)), "(1 + kind + seconds + position|person)")
    block = model.design.block_of("ability_person_effect")
    partials = 2 * np.random.default_rng(0).beta(block.partial_shapes, block.partial_shapes, (4000, 6)) - 1
    pairs = np.array([block.correlations_of_factor(block.factor_of_partials(NUMPY, row)) for row in partials])
    # Under LKJ(eta) in d dimensions, every correlation is Beta(eta - 1 + d / 2) on -1 to 1.
    shape = block.correlation.parameters["eta"] - 1 + 4 / 2
    assert min(stats.kstest((pair + 1) / 2, stats.beta(shape, shape).cdf).pvalue for pair in pairs.T) > 0.001


@pytest.fixture(scope="module")
def extended():
    table = long_table(400, 12, slopes=1.2, school_sd=0)
    theta = table["theta"][::12].to_numpy()
    outcome = theta + np.random.default_rng(0).normal(size=400)

    def add(graph):
        weight, noise = pm.Normal("weight", sigma=5), pm.HalfNormal("noise", 2)
        level = pm.Normal("level", sigma=5, shape=1)
        pm.Normal("outcome", level + weight * graph["ability"], noise, observed=outcome, dims="person")

    base = irt.two_pl(responses(table))
    return fitted(base.extend(add)), fitted(base), theta


def test_an_outcome_is_recovered_and_informs_the_persons(extended):
    fit, plain, theta = extended
    assert fit.diagnose().ok, fit.diagnose().problems
    assert {"weight", "noise", "level[0]"} <= set(fit.diagnose().table.index)
    for name, truth in {"weight": 1, "noise": 1}.items():
        assert abs(fit.idata.posterior[name].mean() - truth) < 3 * fit.idata.posterior[name].std() < 0.45
    errors = [np.std(own.persons()["ability"] - theta) for own in (fit, plain)]
    assert errors[0] < 0.95 * errors[1]  # in theory, 0.9
    assert errors[0] == pytest.approx(np.sqrt(np.mean(fit.persons()["ability_sd"] ** 2)), rel=0.12)
    assert "weight" in repr(fit)


def test_an_extended_fit_is_saved_and_says_what_it_cannot_do(extended, tmp_path):
    fit = extended[0]
    loaded = irt.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.idata.posterior["level"].equals(fit.idata.posterior["level"])
    pd.testing.assert_frame_equal(loaded.persons(), fit.persons())
    assert len(loaded.score(fit.data, collateral=False)) == 400
    calls = [loaded.loo, lambda: loaded.score(fit.data), lambda: loaded.model, lambda: loaded.dif("gender")]
    for call in (*calls, fit.model.simulate, lambda: irt.mixture(fit.model), lambda: irt.Study(fit.model)):
        with pytest.raises(irt.ModelError, match=r"added variables|cannot be extended"):
            call()
    assert "outcome" in fit.model.update(easiness="kind + (1|item)").to_pymc(integrate=False).named_vars


def test_variables_that_read_only_items_leave_the_persons_integrated(base):
    seconds = np.linspace(-3, 3, 10)
    model = irt.rasch(responses(base)).extend(
        lambda graph: pm.Normal("seconds", pm.Normal("weight", sigma=5) * graph["easiness"], 0.3, observed=seconds)
    )
    fit = fitted(model)
    assert fit.path == "integrated"
    assert fit.idata.posterior["weight"].mean() == pytest.approx(2, abs=0.5)
    with pytest.raises(irt.ModelError, match="discrete"):
        model.extend(lambda _: pm.Bernoulli("coin", 0.5))
