"""Scoring, predicting, ranking and comparing."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import bayesirt as irt
from bayesirt.errors import ignoring
from bayesirt.results import psis
from tests.helpers import fitted, long_table, responses, widen


def draws(fit, name):
    values = fit.idata.posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def test_scoring_the_fitted_data_reproduces_persons(any_fit):
    expected = any_fit.persons()
    found = any_fit.score(any_fit.data)[expected.columns]
    # Explicit persons come from other draws, whose tails differ by Monte Carlo error.
    pd.testing.assert_frame_equal(found, expected, atol=0.3 if any_fit.path == "explicit" else 1e-6)
    pd.testing.assert_frame_equal(*(table.filter(regex="(y|_.|_sd)$") for table in (found, expected)), atol=0.05)


def test_one_person_alone_scores_as_in_a_batch(any_fit):
    few = any_fit.data.drop(persons=any_fit.data.persons[6:])
    batch, alone = any_fit.score(few), any_fit.score(few.drop(persons=few.persons[:5], items=[]))
    pd.testing.assert_frame_equal(alone, batch[5:], atol=0.02)


def test_items_match_by_name_in_any_order_or_subset(two_pl_fit):
    wide = widen(two_pl_fit.data.to_frame())[:20]
    blanked = two_pl_fit.score(irt.Responses.from_wide(wide.assign(i3=[1] + [np.nan] * 19)))
    subset = two_pl_fit.score(irt.Responses.from_wide(wide.drop(columns="i3").iloc[:, ::-1]))
    pd.testing.assert_frame_equal(blanked[1:], subset[1:], atol=0.01)
    with pytest.raises(irt.DataError, match="'new' were not fitted"):
        two_pl_fit.score(irt.Responses.from_wide(wide.assign(new=1)))


def test_an_unseen_school_is_integrated_with_the_person(rasch_fit, school_table):
    rows = school_table[school_table["person"] == "p2"].assign(school=99)
    centred = np.array([rows["gender"].iloc[0] == "M", rows["age"].iloc[0]])
    centred = centred - [
        (rasch_fit.data.person_table["gender"] == "M").mean(),
        rasch_fit.data.person_table["age"].mean(),
    ]
    sd = np.hypot(draws(rasch_fit, "ability_person_sd"), draws(rasch_fit, "ability_school_sd"))
    theta = np.linspace(-8, 8, 161)
    easiness = draws(rasch_fit, "easiness")[:, rasch_fit.data.items.get_indexer(rows["item"])]
    weights = stats.bernoulli.pmf(rows["response"], special.expit(theta[:, None, None] + easiness)).prod(axis=2)
    weights *= stats.norm.pdf(theta[:, None], draws(rasch_fit, "ability_coef") @ centred, sd)
    weights = (weights / weights.sum(axis=0)).mean(axis=1)
    mean = weights @ theta
    for new in (rows, rows.drop(columns="school"), rows.assign(school=np.nan)):
        found = rasch_fit.score(new).iloc[0]
        assert (found["ability"], found["ability_sd"]) == pytest.approx(
            (mean, np.sqrt(weights @ (theta - mean) ** 2)), abs=1e-4
        )


def test_without_collateral_equal_answers_score_equally(rasch_fit, school_table):
    rows = school_table[school_table["person"] == "p2"]
    twins = pd.concat(
        [rows, rows.assign(person="twin", gender="M" if rows["gender"].iloc[0] == "F" else "F", school=7)]
    )
    assert rasch_fit.score(twins)["ability"].nunique() == 2
    alone = rasch_fit.score(twins[["person", "item", "response"]], collateral=False)
    assert (alone.nunique() == 1).all()
    assert alone["ability"]["p2"] == pytest.approx(rasch_fit.persons(collateral=False)["ability"]["p2"])
    with pytest.raises(irt.DataError, match=r"lack the columns 'age'.*collateral=False"):
        rasch_fit.score(twins.drop(columns="age"))


def test_a_fit_remembers_its_key():
    right = widen(long_table(100, 10))
    raw = right.replace({1: 3, 0: 2}).assign(i1=right["i1"].replace({1: 1, 0: 8}))
    fit = fitted(irt.rasch(irt.Responses.from_wide(raw, key=dict.fromkeys(raw, 3) | {"i1": 1}, omitted=[8])))
    for new in (raw, irt.Responses.from_wide(raw.replace(8, 2)), irt.Responses.from_wide(right)):
        pd.testing.assert_frame_equal(fit.score(new), fit.persons())


def test_ratings_keep_their_origin_in_new_data(traits_fit):
    table = traits_fit.data.to_frame().assign(response=lambda t: t["response"] + 1)
    rows = table[table["person"] == "p1"].assign(response=1)
    for new in (rows, responses(rows)):
        assert traits_fit.score(new)["ability_a"].item() < -1.2
    with pytest.raises(irt.DataError, match="have no score: 5"):
        traits_fit.score(rows.assign(response=5))


def test_fixed_persons_have_no_population(base):
    fit = fitted(irt.rasch(responses(base), "0 + person", "0 + (1|item)"))
    assert fit.persons()["ability"].corr(widen(base).sum(axis=1)) > 0.98
    for call in (fit.loo, lambda: fit.score(base)):
        with pytest.raises(irt.ModelError, match="no population"):
            call()


def test_fixed_persons_leave_the_discriminations_sane():
    fit = fitted(irt.two_pl(responses(long_table(200, 6)), "0 + person", "0 + (1|item)"))
    assert fit.items()["discrimination"].between(0.5, 2).all()


def test_plausible_values(rasch_fit, traits_fit, mixture_fit):
    values = rasch_fit.plausible_values(500)
    assert values.attrs["conditioned_on"] == ["age", "gender", "school"]
    standard = values.sub(rasch_fit.persons()["ability"], axis=0).div(rasch_fit.persons()["ability_sd"], axis=0)
    assert (standard.to_numpy().mean(), standard.to_numpy().std()) == pytest.approx((0, 1), abs=0.07)
    assert traits_fit.plausible_values(1).columns.tolist() == ["pv_a_1", "pv_b_1"]
    assert set(mixture_fit.plausible_values(1)["class_1"]) == {1, 2}


def test_predictions_equal_those_made_by_hand(rasch_fit):
    row = pd.DataFrame({"gender": ["M"], "age": [50.0], "kind": ["b"]})
    logit = draws(rasch_fit, "easiness_coef").sum(axis=1) + draws(rasch_fit, "ability_coef") @ [1, 50]
    sds = np.array([draws(rasch_fit, f"{name}_sd") for name in ("ability_person", "ability_school", "easiness_item")])
    z, weights = special.roots_hermitenorm(60)
    averaged = weights / weights.sum() @ special.expit(logit + z[:, None] * np.sqrt((sds**2).sum(axis=0)))
    assert rasch_fit.predict(row)["mean"].item() == pytest.approx(averaged.mean(), abs=1e-5)
    assert rasch_fit.predict(row.assign(school=99, person="new"))["sd"].item() == pytest.approx(
        averaged.std(ddof=1), abs=1e-5
    )
    assert rasch_fit.predict(row, effects="zero")["mean"].item() == pytest.approx(special.expit(logit).mean())
    below = rasch_fit.predict(row, effects="zero", at_sd={"person": -1})
    assert below["mean"].item() == pytest.approx(special.expit(logit - sds[0]).mean())
    known = rasch_fit.predict(pd.DataFrame({"person": ["p3"], "item": ["i2"]}))
    assert known["mean"].item() == pytest.approx(
        special.expit(draws(rasch_fit, "ability")[:, 2] + draws(rasch_fit, "easiness")[:, 1]).mean()
    )
    with pytest.raises(irt.DataError, match="'gender' holds 'X'"):
        rasch_fit.predict(row.assign(gender="X"))


def test_predictions_for_the_fitted_rows_match_the_data(any_fit):
    found, scores = any_fit.predict()["mean"], any_fit.data.score
    if found.index.nlevels > 1:
        np.testing.assert_allclose(found.groupby(level=0).sum(), 1)
        np.testing.assert_allclose(
            found.groupby("category").mean().loc[[1, 2, 3, 4]], np.bincount(scores) / len(scores), atol=0.01
        )
    else:
        assert found.mean() == pytest.approx(scores.mean(), abs=0.005)


def test_new_persons_are_averaged_over_classes(mixture_fit, mixture_table):
    found = mixture_fit.predict(pd.DataFrame({"item": "i6", "z90": [0, 1]}))["mean"]
    np.testing.assert_allclose(found, mixture_table.groupby("z90")["i6"].mean(), atol=0.02)
    assert 0.3 < mixture_fit.predict(pd.DataFrame({"z90": [0]}))["mean"].item() < 0.7


def test_contrasts_and_ranks(rasch_fit, any_fit):
    effects = draws(rasch_fit, "ability_school_effect")
    assert rasch_fit.contrast("school", 2, 5)["p_positive"].item() == np.mean(effects[:, 2] > effects[:, 5])
    ranks = rasch_fit.ranks("school")
    np.testing.assert_allclose(ranks["p_first"], np.bincount(effects.argmax(axis=1), minlength=10) / len(effects))
    assert any_fit.ranks("item")["rank"].mean() == pytest.approx((len(any_fit.data.items) + 1) / 2)
    assert any_fit.contrast("person", *any_fit.data.persons[:2])["sd"].item() > 0


def test_loo_in_chunks_equals_arviz_on_the_whole(two_pl_fit, monkeypatch):
    whole = az.loo(two_pl_fit.to_arviz(log_likelihood=True), reff=1.0)
    monkeypatch.setattr("bayesirt.marginal.persons._PERSON_DRAWS", 600_000)
    ours = two_pl_fit.loo()
    assert type(ours) is type(whole)
    assert (ours.elpd, ours.se, ours.p, ours.n_data_points) == pytest.approx((whole.elpd, whole.se, whole.p, 500))
    for name in ("elpd_i", "pareto_k", "log_weights"):
        xr.testing.assert_allclose(getattr(ours, name), getattr(whole, name))


@pytest.mark.parametrize("n_samples", [40, 400])
def test_psis_equals_arviz_on_heavy_tails_and_ties(n_samples):
    rng = np.random.default_rng(0)
    values = rng.standard_t(3, (60, n_samples)) * rng.lognormal(-1, 1.5, (60, 1))
    values[:5] = np.where(np.arange(n_samples) < 3, -rng.random((5, n_samples)), 0)
    tree = xr.DataTree.from_dict({"log_likelihood": xr.Dataset({"y": (("unit", "chain", "draw"), values[:, None])})})
    with ignoring(".*"):
        theirs = az.loo(tree, pointwise=True, reff=1.0)
    ours = psis.left_out(values)
    assert np.isnan(ours.pareto_k[:5]).all()
    assert np.nanmax(ours.pareto_k) > 1
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, rtol=1e-7)
    np.testing.assert_allclose(ours.elpd, theirs.elpd_i, rtol=1e-7)


def test_loo_agrees_with_exact_refits():
    table = long_table(30, 10)
    ours = fitted(irt.rasch(responses(table))).loo().elpd_i
    z, weights = special.roots_hermitenorm(60)
    for person in ("p1", "p2", "p3"):
        refit = fitted(irt.rasch(responses(table[table["person"] != person])))
        logit = z[:, None, None] * draws(refit, "ability_person_sd")[:, None] + draws(refit, "easiness")
        each = stats.bernoulli.pmf(table.loc[table["person"] == person, "response"], special.expit(logit)).prod(axis=2)
        assert ours.sel(person=person) == pytest.approx(np.log((weights / weights.sum() @ each).mean()), abs=0.06)


def test_compare_finds_the_true_model_and_refuses_other_data(two_pl_fit, rasch_fit):
    rasch = fitted(irt.rasch(two_pl_fit.data))
    table = irt.compare({"rasch": rasch, "2pl": two_pl_fit})
    assert table.index.tolist() == ["2pl", "rasch"]
    assert table["converged"].all()
    assert (table["max_pareto_k"] < 0.7).all()
    assert (table["note"] == "").all()
    with pytest.raises(irt.DataError, match="different responses"):
        irt.compare({"a": rasch, "b": rasch_fit})
    with pytest.warns(UserWarning, match="only in item or school predictors"):
        irt.compare({"a": rasch, "b": fitted(irt.rasch(two_pl_fit.data, easiness="0 + item"))})


def test_leaving_out_a_response_is_easier_than_a_person(traits_fit):
    assert traits_fit.loo().elpd < traits_fit.loo("response").elpd < 0
