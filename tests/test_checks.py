"""Each check finds a planted fault, and flags at most its nominal rate on clean data."""

import arviz as az
import numpy as np
import pytest
from scipy.special import expit

import bayesirt as irt
from tests.helpers import fitted, long_table, responses, widen


@pytest.mark.parametrize("check", ["item_fit", "person_fit", "dependence", "raw_scores"])
def test_clean_data_is_flagged_no_more_than_nominally(rasch_fit, two_pl_fit, traits_fit, mixture_fit, check):
    flags = np.concatenate(
        [getattr(fit, check)()["flagged"] for fit in (rasch_fit, two_pl_fit, traits_fit, mixture_fit)]
    )
    assert flags.mean() <= 0.05


@pytest.fixture(scope="module")
def faulty():
    """Item 3 is miskeyed, item 6 mostly copies item 5, and p1 gets just the hard items right."""
    wide = widen(long_table(500, 10, slopes=1.5, school_sd=0))
    wide["i3"] = 1 - wide["i3"]
    wide["i6"] = wide["i5"].where(np.arange(500) % 2 == 0, wide["i6"])
    wide.loc["p1"] = [int(int(name[1:]) <= 4) for name in wide]
    with pytest.warns(irt.DataWarning, match="i3"):
        return fitted(irt.two_pl(irt.Responses.from_wide(wide)))


def test_planted_faults_are_found(faulty):
    assert faulty.item_fit().loc["i3", "flagged"]
    assert faulty.person_fit().loc["p1", "flagged"]
    pairs = faulty.dependence()
    assert pairs["q3"].idxmax() == ("i5", "i6")
    assert pairs.loc[("i5", "i6"), "flagged"]


def test_infit_finds_the_slopes_that_a_rasch_model_lacks(two_pl_fit):
    table = fitted(irt.rasch(two_pl_fit.data)).item_fit()
    assert table["flagged"].mean() >= 0.5
    assert table["infit"][::2].min() > 1 > table["infit"][1::2].max()


def test_raw_scores_find_a_population_that_is_not_normal():
    data, _ = irt.rasch(irt.Responses.design(1000, 10)).simulate(
        0, {"ability": np.tile([-1.5, 1.5], 500), "easiness": 0}
    )
    assert fitted(irt.rasch(data)).raw_scores()["flagged"].mean() > 0.4


def test_reliability_is_the_squared_correlation_with_the_truth(two_pl_fit, any_fit):
    truth = two_pl_fit.persons()["ability"].corr(two_pl_fit.data.person_table["theta"]) ** 2
    found = two_pl_fit.reliability().iloc[0]
    assert abs(found["reliability"] - truth) < 3 * found["reliability_sd"] < 0.1
    assert any_fit.reliability()["reliability"].between(0.4, 0.95).all()


@pytest.mark.parametrize("planted", [0.0, 1.2])
def test_dif_tells_a_gap_in_ability_from_a_biased_item(planted):
    table = long_table(1200, 10, school_sd=0)
    male = table["gender"] == "M"
    logit = table["theta"] + table["easy"] + male * (0.5 + planted * (table["item"] == "i4"))
    fit = fitted(irt.rasch(responses(table.assign(response=np.random.default_rng(1).binomial(1, expit(logit))))))
    found = fit.dif("gender", progressbar=False)
    assert found.index[found["flagged"]].tolist() == (["i4"] if planted else [])
    assert found["dif"].sum() == pytest.approx(0, abs=1e-9)
    gap = 0.5 + planted / 10 + table["theta"][male].mean() - table["theta"][~male].mean()
    assert found["gap"].iloc[0] == pytest.approx(gap, abs=0.12)
    assert len(irt.plot.dif(found).axes[0].get_yticklabels()) == 10


def test_dif_needs_groups_of_persons(rasch_fit):
    with pytest.raises(irt.ModelError, match="2 to 20 groups"):
        rasch_fit.dif("age")


def test_arviz_works_on_the_extra_groups(rasch_fit):
    tree = rasch_fit.to_arviz(log_likelihood=True, log_prior=True, predictive=True)
    assert tree["posterior_predictive"]["response"].mean() == pytest.approx(rasch_fit.data.score.mean(), abs=0.005)
    sd = tree["posterior"]["easiness_item_sd"]
    np.testing.assert_allclose(
        tree["log_prior"]["easiness_item_sd"], np.log(2 / np.sqrt(2 * np.pi) / 1.5) - (sd / 1.5) ** 2 / 2
    )
    assert len(az.psense_summary(tree, var_names=["ability_coef"])) == 2
    assert az.plot_trace(tree, var_names=["ability_coef"]).viz["figure"].item().axes
    assert az.plot_ppc_pava(tree.isel(draw=slice(20))).viz["figure"].item().axes
    assert "log_prior" not in rasch_fit.idata
