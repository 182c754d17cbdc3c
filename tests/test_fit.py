"""Sampling, diagnostics and the tables of estimates."""

import json
import signal
import threading
from dataclasses import replace
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pytest

import bayesirt as irt
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.model import naming
from bayesirt.sampling import samplers
from bayesirt.sampling.diagnostics import diagnose
from bayesirt.sampling.tuned import Tuning
from tests.helpers import fitted, long_table, responses

STATISTICS = ["mean", "sd", "lower", "upper", "p_positive", "r_hat", "ess_bulk", "ess_tail"]


def test_default_fits_pass(any_fit):
    assert any_fit.diagnose().ok, any_fit.diagnose().problems
    assert any_fit.idata.posterior.sizes["chain"] == 4
    assert any_fit.path in repr(any_fit)
    assert "Passed" in any_fit._repr_html_()


def test_the_truth_is_recovered(rasch_fit, two_pl_fit, traits_fit, school_table):
    persons = rasch_fit.persons(ci_prob=0.9)
    theta = school_table.groupby("person")["theta"].first().loc[persons.index]
    # Three binomial SDs either way for 300 persons, with room for their shared error.
    assert 0.84 < (theta - theta.mean()).between(persons["ability_lower"], persons["ability_upper"]).mean() < 0.955
    items = two_pl_fit.items()
    assert (abs(items["discrimination"] - np.tile([0.6, 2.0], 5)) < 3 * items["discrimination_sd"]).all()
    correlation = traits_fit.variances().query("quantity == 'correlation'").iloc[0]
    assert abs(correlation["mean"] - 0.5) < 3 * correlation["sd"] < 0.3


def test_tables_agree_with_arviz(rasch_fit):
    table, posterior = rasch_fit.coefficients(0.8), rasch_fit.idata.posterior
    assert table.columns.tolist() == ["parameter", "term", *STATISTICS]
    assert table["term"].tolist() == ["gender[T.M]", "age", "Intercept", "kind[T.b]"]
    summary = az.summary(
        rasch_fit.idata,
        var_names=["ability_coef", "easiness_coef"],
        ci_prob=0.8,
        ci_kind="eti",
        round_to="none",
    )
    np.testing.assert_allclose(
        table[["mean", "lower", "r_hat", "ess_bulk"]], summary[["mean", "eti80_lb", "r_hat", "ess_bulk"]]
    )
    np.testing.assert_allclose(rasch_fit.items()["difficulty"], posterior["difficulty"].median(("chain", "draw")))
    np.testing.assert_allclose(
        rasch_fit.effects("school")["mean"], posterior["ability_school_effect"].mean(("chain", "draw"))
    )
    np.testing.assert_allclose(rasch_fit.persons()["ability"], posterior["ability"].mean(("chain", "draw")), atol=0.06)
    np.testing.assert_allclose(
        rasch_fit.persons()["ability_sd"], posterior["ability"].std(("chain", "draw")), rtol=0.06
    )


def test_shares_are_computed_draw_by_draw(rasch_fit):
    school, person = (rasch_fit.idata.posterior[f"ability_{name}_sd"] ** 2 for name in ("school", "person"))
    share = rasch_fit.variances().query("quantity == 'share' and group == 'school'")["mean"].item()
    assert share == pytest.approx((school / (school + person)).mean())


def test_ordinal_items_and_traits_keep_their_labels(traits_fit):
    items = traits_fit.items()
    assert items.loc["i2", ["category_1", "category_3", "trait"]].tolist() == [2, 4, "b"]
    assert (items["threshold_1"] < items["threshold_2"]).all()
    assert traits_fit.persons().columns.tolist()[::4] == ["ability_a", "ability_b", "n_responses"]


def test_the_seed_reproduces_the_draws(two_pl_fit):
    model = two_pl_fit.model
    assert fitted(model, cores=1).idata.posterior.equals(two_pl_fit.idata.posterior)
    assert not fitted(model, seed=2).idata.posterior.equals(two_pl_fit.idata.posterior)


def test_a_reused_compilation_serves_other_data_and_priors():
    fits = []
    for seed, mean in ((1, 0), (2, 2)):
        priors = {"easiness_coef": irt.Prior("Normal", mu=mean, sigma=0.01)}
        table = long_table(50 * seed, 10, seed).assign(item=lambda t, seed=seed: t["item"] + "x" * seed)
        fits.append(fitted(irt.rasch(responses(table), priors=priors)))
    assert [fit.coefficients()["mean"].item() for fit in fits] == pytest.approx([0, 2], abs=0.01)
    assert fits[1].idata.posterior["item"][0] == "i1xx"


def test_the_textbook_path_gives_the_same_posterior():
    model = irt.rasch(responses(long_table(60, 8, schools=4, school_sd=1)), "age + (1|school/person)")
    # Four schools give their effects heavy tails. The textbook graph needs this long for an SD's error to be 2%.
    tuned, textbook = (
        fitted(model, integrate=integrate, draws=8000, target_accept=0.95) for integrate in (True, False)
    )
    assert textbook.path == "textbook"
    for name, ours in tuned.idata.posterior.items():
        theirs, sd = textbook.idata.posterior[name], ours.std(("chain", "draw"))
        assert (abs(ours.mean(("chain", "draw")) - theirs.mean(("chain", "draw"))) < 0.17 * sd).all(), name
        np.testing.assert_allclose(theirs.std(("chain", "draw")), sd, rtol=0.12)


def test_steps_along_orbits_give_the_same_posterior_in_fewer_gradients(monkeypatch):
    """This posterior is so nearly normal that an unbounded step would grow to half an orbit, and stop mixing."""
    model = irt.rasch(responses(long_table(3000, 10)))
    ours = fitted(model, draws=2000)
    monkeypatch.setattr(samplers, "_ALONG_ORBITS", {})
    plain = fitted(model, draws=2000)
    assert ours.diagnose().table["ess_tail"].min() > 2000
    assert ours.draws.statistics["n_steps"].mean() < 0.7 * plain.draws.statistics["n_steps"].mean()
    for name, theirs in plain.draws.values.items():
        draws, sd = ours.draws.values[name], theirs.std(axis=(0, 1))
        assert (abs(draws.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) <= 0.07 * sd).all(), name
        np.testing.assert_allclose(draws.std(axis=(0, 1)), sd, rtol=0.07)


@pytest.mark.filterwarnings("ignore::bayesirt.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["pymc", "numpyro"])
def test_other_samplers(base, sampler):
    model = irt.rasch(responses(base))
    fit = fitted(model, sampler=sampler, chains=2, cores=1, tune=200, draws=300)
    statistics, found = fit.idata.sample_stats, fit.items()
    # The energy is minus lp and a kinetic part, whose mean is half of the 13 dimensions.
    assert (statistics["energy"] + statistics["lp"]).mean() == pytest.approx(6.5, abs=1)
    assert (abs(found["easiness"] - fitted(model).items()["easiness"]) < 0.2 * found["easiness_sd"]).all()


def test_a_short_fit_warns_and_is_returned(two_pl_fit):
    with pytest.warns(irt.ConvergenceWarning, match=r"ESS is below 400 for \w+.*raise it"):
        fit = fitted(two_pl_fit.model, draws=40)
    assert not fit.diagnose().ok
    assert fit.idata.posterior.sizes["draw"] == 40


def test_a_grid_that_falls_short_is_replaced(two_pl_fit, monkeypatch):
    tuning = Tuning.of(two_pl_fit.draws.design)
    monkeypatch.setattr(Tuning, "of", lambda *_: replace(tuning, rule=tuning.rule.on(Grid(1, 2.8))))
    fit = fitted(two_pl_fit.model)
    assert "refitted with more nodes" in fit.diagnose().notes[0]
    np.testing.assert_allclose(fit.items()["discrimination"], two_pl_fit.items()["discrimination"], atol=0.03)


def test_each_planted_sampler_fault_is_named(rasch_fit):
    posterior = rasch_fit.draws
    shifted = posterior.values["ability_school_sd"] + np.array([0, 0, 0, 1])[:, None, None, None]
    found = diagnose(posterior.design, posterior.values | {"ability_school_sd": shifted}, posterior.statistics)
    assert "ability_school_sd" in found.problems[0]
    assert "chains disagree" in found.problems[0]
    statistics = posterior.statistics.copy(deep=True)
    statistics["diverging"][0, 0] = statistics["reached_max_treedepth"][:] = True
    statistics["energy"][:] = np.arange(statistics.sizes["draw"])
    found = diagnose(posterior.design, posterior.values, statistics)
    assert [problem[:23] for problem in found.problems] == ["1 of the draws diverged"]
    assert ["E-BFMI" in found.notes[0], "tree depth" in found.notes[1]] == [True, True]


def test_an_interrupted_fit_keeps_its_draws(two_pl_fit, monkeypatch):
    original = samplers._with_nutpie

    def interrupted(*arguments, **options):
        tree = original(*arguments, **options)
        tree["sample_stats"]["energy"][1, 600:] = tree["sample_stats"]["energy"][3] = np.nan
        return tree

    monkeypatch.setattr(samplers, "_with_nutpie", interrupted)
    with pytest.warns(irt.ConvergenceWarning, match="unfinished"):
        fit = fitted(two_pl_fit.model)
    assert fit.idata.posterior["easiness"].shape == (2, 1000, 10)


def test_ctrl_c_returns_the_draws_so_far(two_pl_fit, monkeypatch, request):
    # A process started in the background ignores the signal.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    once = threading.Lock()

    def press(chains):
        if any(chain.finished_draws > 500 for chain in chains) and once.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(nutpie, "sample", partial(nutpie.sample, progress_callback=press))
    with pytest.warns(irt.ConvergenceWarning, match="unfinished"):
        fit = fitted(two_pl_fit.model, draws=100_000)
    assert 200 <= fit.draws.shape[1] < 100_000
    assert not fit.diagnose().ok
    np.testing.assert_allclose(fit.items()["easiness"], two_pl_fit.items()["easiness"], atol=0.1)


def test_draws_are_named_alike_in_blocks(any_fit, monkeypatch):
    posterior = any_fit.draws
    monkeypatch.setattr(naming, "_NUMBERS_AT_ONCE", sum(own.size for own in posterior.complete.values()) // 3)
    whole, parts = (
        f(posterior.design, posterior.complete, posterior.shape) for f in (naming.named, naming.named_draws)
    )
    assert list(whole) == list(parts)
    for name, (dims, draws) in whole.items():
        assert parts[name][0] == dims
        np.testing.assert_allclose(parts[name][1], draws, atol=1e-12)


def test_with_many_persons_their_draws_are_thinned(two_pl_fit, monkeypatch):
    monkeypatch.setattr("bayesirt.results.draws.MANY_PERSONS", 100)
    monkeypatch.setattr("bayesirt.results.draws.MAX_PERSON_DRAWS", 200_000)
    monkeypatch.setattr("bayesirt.marginal.persons._PERSON_DRAWS", 600_000)
    fit = irt.Fit(replace(two_pl_fit.draws))
    assert fit.idata["posterior_persons"]["ability"].shape == (4, 100, 500)
    assert "ability" not in fit.idata.posterior
    pd.testing.assert_frame_equal(fit.persons(), two_pl_fit.persons(), atol=0.02)


@pytest.mark.parametrize(
    "bad", [{"draws": 0}, {"target_accept": 2}, {"sampler": "gibbs"}, {"seed": -1}, {"draws": 10**9}]
)
def test_bad_settings_are_refused(base, bad):
    with pytest.raises(irt.ModelError, match=next(iter(bad))):
        irt.rasch(responses(base)).fit(**bad)


def test_agreement_with_lme4(reference_data):
    known = json.loads((reference_data / "reference/verbagg_relltm_person_covariates.json").read_text())
    data = irt.read_responses(reference_data / "verbagg.csv", response="y")
    formulas = "anger + gender + (1|person)", "btype + situ + C(mode, Treatment('want')) + (1|item)"
    fit = fitted(irt.rasch(data, *formulas, priors={"coef": irt.Prior("Normal", sigma=20)}))
    order = ["anger", "genderM", "(Intercept)", "btypescold", "btypeshout", "situself", "modedo"]
    theirs, ours = pd.DataFrame(known["fixed"])[order].T.reset_index(), fit.coefficients()
    assert (abs(ours["mean"] - theirs["estimate"]) < 0.5 * theirs["se"]).all()
    assert (ours["sd"] / theirs["se"]).between(0.9, 1.5).all()
    for row in fit.variances(0.95).query("quantity == 'sd'").itertuples():
        assert row.lower < known["variance_components"][f"sd(1 | {row.group})"]["estimate"] < row.upper
