"""The checks against reference values and brute force. `test_truth` has their power."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesirt as irt
from bayesirt.data.booklets import booklets_of
from bayesirt.marginal import persons
from bayesirt.results import predict, score_groups
from bayesirt.results.curves import Curves
from bayesirt.results.joint import Joint
from bayesirt.results.replicates import Compared
from benchmarks.truth import estimates
from tests.helpers import fit_at, fitted, long_table, rated, responses, stand_in_fit


@pytest.mark.parametrize("check", ["item_fit", "person_fit", "dependence", "raw_scores"])
def test_clean_data_is_flagged_no_more_than_nominally(rasch_fit, two_pl_fit, traits_fit, mixture_fit, check):
    flags = np.concatenate(
        [getattr(fit, check)()["flagged"] for fit in (rasch_fit, two_pl_fit, traits_fit, mixture_fit)]
    )
    assert flags.mean() <= 0.05


def test_infit_finds_the_slopes_that_a_rasch_model_lacks(two_pl_fit):
    table = fitted(irt.rasch(two_pl_fit.data)).item_fit()
    assert table["flagged"].mean() >= 0.5
    assert table["infit"][::2].min() > 1 > table["infit"][1::2].max()


def test_raw_scores_find_a_population_that_is_not_normal():
    model = irt.rasch(irt.Responses.design(1000, 10))
    data, _ = model.simulate(0, {"ability": np.tile([-1.5, 1.5], 500), "easiness": 0})
    assert fit_at(irt.rasch(data), {"easiness": 0, "ability_person_sd": 1.7}, 200).raw_scores()["flagged"].mean() > 0.4


def test_p_values_go_below_what_replicates_can_count_and_do_not_overstate():
    z = np.array([1.0, 4, 5, 8])
    p = Compared(z, np.random.default_rng(0).normal(size=(500, 4))).p_values()
    assert p[0] == pytest.approx(0.317, abs=0.06)
    assert (2 * stats.norm.sf(z[1:]) < p[1:]).all()
    assert p[3] < 1e-5


@pytest.mark.parametrize("least_booklet", [1, 10, 1000])
def test_q3_is_a_correlation_of_each_persons_mean_residuals(least_booklet, monkeypatch):
    """With a model of the item means that is far off, and answers that are missing or repeated."""
    monkeypatch.setattr("bayesirt.results.dependence._MIN_BOOKLET", least_booklet)
    table = pd.concat([long_table(300, 4), long_table(300, 4, slopes=0.5)[::2]]).sample(frac=0.8, random_state=0)
    fit = fit_at(irt.rasch(responses(table, repeated=True)), {"easiness": 2, "ability_person_sd": 1e-6})
    expected = table.pivot_table("response", "person", "item").corr().stack()
    np.testing.assert_allclose(found := fit.dependence()["q3"], expected[found.index], atol=1e-4)


def test_s_x2_and_an_unrelated_item_against_mirt(reference_data):
    known, estimated = (
        json.loads((reference_data / f"reference/{name}.json").read_text())["items"]
        for name in ("sat12_2pl_itemfit", "sat12_2pl")
    )
    data = irt.read_responses(reference_data / "sat12.csv", person="person")
    given = {
        name: {item: its[key]["estimate"] for item, its in estimated.items()}
        for name, key in (("easiness", "d"), ("discrimination", "a"))
    }
    fit = fit_at(irt.two_pl(data), given)
    for item, observed, expected in score_groups.tables(fit.draws.design, fit.draws.flat()):
        theirs = known[data.items[item]]
        np.testing.assert_array_equal(observed[1:-1, 1], theirs["observed_correct_by_score"])
        shares = theirs["expected_proportion_by_score_base_r"]
        np.testing.assert_allclose(expected[1:-1, 1], observed[1:-1].sum(axis=1) * shares, atol=1e-4)
    table, theirs = fit.item_fit(), pd.DataFrame(known).T
    # The two merge sparse groups in different orders.
    assert np.median(np.abs(table["s_x2"] - theirs["s_x2"].astype(float))) < 0.5
    assert np.abs(table["s_x2_df"] - theirs["df"]).max() <= 2
    assert table.loc["Item.32", ["unrelated", "flagged"]].all()


def test_s_x2_of_graded_items_expects_what_enumeration_does():
    fit = stand_in_fit(irt.graded(responses(rated(long_table(80, 4)))))
    values = {name: value[:1] for name, value in fit.draws.flat().items()}
    items = fit.idata.posterior.isel(chain=0, draw=0)
    reached = special.expit(
        items["discrimination"].to_numpy()[:, None] * estimates.NODES[:, None, None] + items["easiness"].to_numpy()
    )
    chances, patterns = -np.diff(reached, prepend=1, append=0), np.array(list(np.ndindex(4, 4, 4, 4)))
    likely = estimates.WEIGHTS @ chances[:, np.arange(4), patterns].prod(axis=-1)
    for item, observed, expected in score_groups.tables(fit.draws.design, values):
        joint = pd.crosstab(patterns.sum(axis=1), patterns[:, item], likely, aggfunc="sum", normalize="index")
        np.testing.assert_allclose(expected, joint.to_numpy() * observed.sum(axis=1, keepdims=True), atol=1e-8)


def test_reliability_is_the_squared_correlation_with_the_truth(two_pl_fit, any_fit):
    truth = two_pl_fit.persons()["ability"].corr(two_pl_fit.data.person_table["theta"]) ** 2
    found = two_pl_fit.reliability().iloc[0]
    assert abs(found["reliability"] - truth) < 3 * found["reliability_sd"] < 0.1
    assert any_fit.reliability()["reliability"].between(0.4, 0.95).all()


def test_fixed_persons_are_not_checked_under_their_prior(two_pl_fit):
    fit = fit_at(irt.two_pl(two_pl_fit.data, "0 + person", "0 + (1|item)"), {"easiness": 0, "discrimination": 1})
    assert not fit.item_fit()["flagged"].any()
    truth = fit.persons()["ability"].corr(fit.data.person_table["theta"]) ** 2
    assert fit.reliability()["reliability"].item() == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("by_answers", [False, True])
def test_raw_scores_are_not_judged_where_answers_chose_the_items(by_answers):
    table = long_table(1000, 12, school_sd=0)
    first = table["response"].where(table["target"] == 1).groupby(table["person"]).transform("sum")
    route = first > 2 if by_answers else table["gender"] == "F"
    model = irt.rasch(responses(table[table["target"] != 2 * route]))
    found = fit_at(model, {"easiness": np.linspace(-1.5, 1.5, 12), "ability_person_sd": 1}, 100).item_fit()
    assert (found["s_x2"].isna() == by_answers).all()
    assert found["flagged"].sum() <= 1


@pytest.mark.parametrize("sd", [0.5, 1.5])
def test_information_counts_testlet_effects(sd):
    model = irt.two_pl(responses(long_table(20, 18)), "(1|person) + (1|person:target)")
    easiness, slopes = np.resize([-1, 0, 0.5, 1], 18), np.resize([1.0, 2, 1.5], 18)
    curves = Curves(
        fit_at(model, {"easiness": easiness, "discrimination": slopes, "ability_person_target_sd": sd}).draws
    )
    exact = sum(
        estimates.information_in_testlet(easiness[at], sd, curves.grid, slopes[at])
        for at in np.arange(18).reshape(3, 6)
    )
    central = np.abs(curves.grid) <= 2
    np.testing.assert_allclose(curves.information(np.arange(18))[0, 0, central], exact[central], rtol=0.03)


@pytest.mark.parametrize("omitted", [0, 0.05])
def test_booklets_are_found_with_or_without_their_column(omitted):
    table = long_table(300, 12).sample(frac=1 - omitted, random_state=0)
    assert booklets_of(responses(table)) is None
    table["form"] = table["person"].str[1:].astype(int) % 3
    table = table[table["target"] != table["form"]].assign(unused=lambda t: t["gender"].replace("F", "#DIV/0!"))
    named, unnamed = booklets_of(responses(table)), booklets_of(responses(table.drop(columns="form")))
    assert (named.column, unnamed.column) == ("form", None)
    assert len(set(zip(named.of_person, unnamed.of_person, strict=True))) == 3
    assert len(irt.plot.information(stand_in_fit(irt.rasch(responses(table)))).axes[1].lines) == 3


def test_abilities_within_a_class_are_those_of_its_members(mixture_fit):
    joint, table = Joint.of(mixture_fit.draws), mixture_fit.persons()
    members = np.ma.masked_where(joint.member != 1, joint.abilities()[:, 0])
    is_seen = members.count(axis=0) > 200
    errors = (
        (members.mean(axis=0) - table["ability_2"].to_numpy()) / members.std(axis=0) * np.sqrt(members.count(axis=0))
    )
    assert errors[is_seen].std() == pytest.approx(1, abs=0.1)


def test_plausible_values_of_a_mixture_hold_the_classes_shift():
    model = irt.mixture(irt.rasch(irt.Responses.design(2000, 12)))
    given = {
        "easiness": np.outer([0, 1], np.resize([2.45, -0.55], 12)),
        "ability_person_sd": 1,
        "class_share": [0.6, 0.4],
    }
    values = fit_at(model.update(model.simulate(0, given).data), given).plausible_values(1)
    assert values.groupby("class_1")["pv_1"].mean().tolist() == pytest.approx([-0.38, 0.57], abs=0.1)


@pytest.mark.parametrize("classes", [2, 4])
def test_membership_is_averaged_over_an_unseen_school(classes):
    logits, normals = np.linspace(0, 2.5, classes), np.random.default_rng(0).normal(size=(400_000, classes))
    found, expected = (
        special.softmax(logits + 2 * z, axis=1).mean(axis=0) for z in (predict._class_normals(classes), normals)
    )
    np.testing.assert_allclose(found, expected, atol=0.004)


def test_tables_of_persons_say_what_they_condition_on(rasch_fit):
    tables = [rasch_fit.persons(), rasch_fit.score(rasch_fit.data), rasch_fit.ranks("person"), rasch_fit.classes()]
    assert {table.columns.name for table in tables} == {"given responses, age, gender, school"}
    assert rasch_fit.persons(collateral=False).attrs["conditioned_on"] == []


def test_loo_has_weights_for_every_person(rasch_fit, monkeypatch):
    monkeypatch.setattr(persons, "_PERSON_DRAWS", 400_000)
    assert rasch_fit.loo().log_weights["person"].to_numpy().tolist() == rasch_fit.data.persons.tolist()


def test_arviz_works_on_the_extra_groups(rasch_fit):
    tree = rasch_fit.to_arviz(log_likelihood=True, log_prior=True, predictive=True)
    assert tree["posterior_predictive"]["response"].mean() == pytest.approx(rasch_fit.data.score.mean(), abs=0.005)
    sd = tree["posterior"]["easiness_item_sd"]
    np.testing.assert_allclose(
        tree["log_prior"]["easiness_item_sd"], np.log(2 / np.sqrt(2 * np.pi) / 1.5) - (sd / 1.5) ** 2 / 2
    )
    assert len(az.psense_summary(tree, var_names=["ability_coef"])) == 2
    pit = az.loo_pit(tree.isel(observation=slice(500), missing_dims="ignore"), random_state=0)["response"]
    assert stats.kstest(pit, "uniform").pvalue > 0.01
    assert az.plot_trace(tree, var_names=["ability_coef"]).viz["figure"].item().axes
    assert az.plot_ppc_pava(tree.isel(draw=slice(20))).viz["figure"].item().axes
    assert "log_prior" not in rasch_fit.idata
