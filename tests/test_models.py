"""Building models: identification, priors, anchors and simulation. Nothing here samples."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesirt as irt
from bayesirt.api.specfile import SpecFile
from tests.helpers import long_table, rated, responses

TABLE = long_table(60, 6).assign(months=lambda t: 12 * t["age"] + 3, twin=lambda t: t["school"] + 10)
DATA = responses(TABLE)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.parent.glob("models/*.toml")), ids=lambda path: path.stem)
def test_every_spec_in_the_catalogue_builds(path):
    spec = SpecFile.read(path)
    model = spec.model(spec.responses())
    assert "response" in model.to_pymc(integrate=False).named_vars
    if len(model.data) < 10_000 and model.design.classes == 1:  # for the rest, finding the mode takes seconds
        assert "easiness" in model.to_pymc().named_vars


@pytest.mark.parametrize(
    ("builder", "formulas", "message"),
    [
        (irt.rasch, ("1 + (1|person)",), "two free intercepts"),
        (irt.rasch, ("0 + person",), "two free intercepts, person in ability"),
        (irt.rasch, ("0 + person", "0 + item"), "two free intercepts"),
        (irt.rasch, ("age + person", "0 + (1|item)"), "leave nothing for age"),
        (
            irt.rasch,
            ("age + months + (1|person)",),
            r"age \(in ability\), months \(in ability\) are collinear|months \(in ability\) is constant",
        ),
        (
            irt.rasch,
            ("(1|person)", "0 + item + kind"),
            r"item \(in easiness\), kind \(in easiness\) are collinear",
        ),
        (
            irt.rasch,
            ("gender + (1|person)", "gender + (1|item)"),
            r"gender \(in ability\), gender \(in easiness\)",
        ),
        (irt.rasch, ("gender + (1|person)", "0 + item:gender"), "collinear"),
        (irt.rasch, ("(1|person)", "0 + item + (1|item)"), "fixed term item"),
        (irt.rasch, ("(1|person) + (1|school) + (1|twin)",), "twin .* repeat the effects of school"),
        (irt.rasch, ("(1|person) + (1|person:item)",), "level for every response"),
        (irt.rasch, ("(1 + gender|person)",), "gender does not vary within a level"),
        (irt.two_pl, ("(1|school)",), "nothing fixes the scale"),
    ],
)
def test_a_model_that_is_not_identified_names_its_terms(builder, formulas, message):
    with pytest.raises(irt.ModelError, match=message):
        builder(DATA, *formulas)


@pytest.mark.parametrize(
    ("formulas", "path"),
    [
        (("age + (1|school/person)", "1 + (1 + gender|item)"), "integrated"),
        (("(1|person)", "age + (1|item) + (1|school)"), "integrated"),
        (("(1|person)", "position + (1|item)"), "integrated"),
        (("(1|person)", "seconds + (1|item)"), "integrated"),
        (("(1|school)",), "explicit"),
    ],
)
def test_the_summary_gives_the_path(formulas, path):
    assert f" {path} (" in repr(irt.rasch(responses(long_table(200, 6)), *formulas))


def test_the_summary_shows_equation_and_scale():
    model = irt.three_pl(DATA, discrimination="kind + (1|item)")
    for shown in (repr(model), model._repr_html_()):
        assert "guessing + (1 - guessing) * logistic(discrimination * ability + easiness)" in shown
        assert "log discrimination ~ kind + (1|item)" in shown
        assert "residual person SD" in shown


def test_the_most_specific_prior_wins():
    priors = {
        "sd": irt.Prior("Exponential", lam=1),
        "easiness_item_sd": irt.Prior("HalfCauchy", beta=2),
        "ability_coef[gender]": irt.Prior("StudentT", nu=4, sigma=2),
    }
    table = irt.rasch(DATA, "gender + age + (1|person)", priors=priors).priors().set_index("parameter")["prior"]
    assert table["ability_person_sd"] == "Exponential(lam=1)"
    assert table["easiness_item_sd"] == "HalfCauchy(beta=2)"
    assert table["ability_coef[gender[T.M]]"] == "StudentT(nu=4, mu=0, sigma=2)"
    assert table["ability_coef[age]"].startswith("Normal")


def test_every_listed_prior_can_be_replaced_under_its_listed_name():
    data, formulas = responses(rated(TABLE)), ("age + (1 + kind|person)", "kind + (1|item)")
    listed = irt.graded(data, *formulas).priors().query("~prior.str.startswith('fixed')")
    new = {
        "Normal": irt.Prior("Laplace", b=7),
        "HalfNormal": irt.Prior("Exponential", lam=7),
        "LKJ": irt.Prior("LKJ", eta=7),
    }
    priors = {row.parameter: new[row.prior.split("(")[0]] for row in listed.itertuples()}
    assert irt.graded(data, *formulas, priors=priors).priors()["prior"].str.contains("=7|fixed").all()


def test_bad_priors():
    with pytest.raises(irt.ModelError, match=r"'sigma' matches no parameter.*easiness_item_sd"):
        irt.rasch(DATA, priors={"sigma": irt.Prior("HalfNormal")})
    with pytest.raises(irt.ModelError, match="cannot be Normal"):
        irt.rasch(DATA, priors={"easiness_item_sd": irt.Prior("Normal")})
    with pytest.raises(irt.ModelError, match="takes mu, sigma"):
        irt.Prior("Normal", sd=1)
    with pytest.raises(irt.ModelError, match="positive"):
        irt.Prior("Normal", sigma=-1)


def test_simulated_responses_follow_the_given_values():
    layout = irt.Responses.design(20_000, ["a", "b"])
    given = {
        "ability": 1.0,
        "difficulty": {"b": 2.0, "a": 0.0},
        "discrimination": [2.0, 0.5],
        "guessing": 0.25,
    }
    data, truth = irt.three_pl(layout).simulate(0, given)
    np.testing.assert_allclose(truth["easiness"], [0, -1], atol=1e-9)
    np.testing.assert_allclose(data.item_statistics()["proportion"], 0.25 + 0.75 * expit([2, -0.5]), atol=0.01)


def test_simulation_takes_its_own_output_and_a_seed():
    model = irt.mixture(irt.graded(responses(rated(TABLE)), "age + (1|school/person)"), 3, "gender")
    first, again = model.simulate(4), model.simulate(4)
    np.testing.assert_array_equal(first.data.score, again.data.score)
    second = model.simulate(5, first.parameters).parameters
    for name, value in first.parameters.items():
        np.testing.assert_allclose(second[name], value, atol=1e-8)


def test_the_rasch_intercept_is_at_covariates_of_zero():
    given = {"easiness_coef": -4.0, "ability_coef": 0.1, "easiness_item_sd": 0, "ability_person_sd": 0}
    _, truth = irt.rasch(DATA, "age + (1|person)").simulate(0, given)
    np.testing.assert_allclose(truth["ability"] + truth["easiness"][0], -4 + 0.1 * DATA.person_table["age"])
    assert truth["ability"].mean() == pytest.approx(0)


def test_fixed_persons_fix_the_mean_log_discrimination():
    _, truth = irt.two_pl(DATA, "0 + person", "0 + (1|item)", "kind + (1|item)").simulate(0)
    assert np.log(truth["discrimination"]).mean() == pytest.approx(0)
    assert truth["discrimination"].std() > 0.01


def test_simulation_refuses_what_the_model_cannot_hold():
    with pytest.raises(irt.ModelError, match="no parameter 'slope'"):
        irt.rasch(DATA).simulate(0, {"slope": 1})
    with pytest.raises(irt.ModelError, match="cannot take these values of easiness"):
        irt.rasch(DATA, easiness="kind").simulate(0, {"easiness": np.arange(6)})
    with pytest.raises(irt.DataError, match="without answers"):
        irt.rasch(irt.Responses.design(5, 5)).fit()


def test_guessing_can_be_fixed_for_some_items():
    guessing = pd.Series([0.25, 0, np.nan, np.nan, 0.5, 0.2], DATA.items)
    found = irt.three_pl(DATA, guessing=guessing).simulate(0).parameters["guessing"].to_series()
    np.testing.assert_allclose(found[guessing.notna()], guessing.dropna())
    assert found["i3"] != found["i4"]


def test_anchors_fix_their_items_and_free_the_population():
    anchors = pd.DataFrame(
        {"easiness_1": [2, 1], "easiness_2": [0.5, 0], "easiness_3": [-1, -3], "discrimination": 1.5},
        ["i2", "gone"],
    )
    truth = irt.graded(responses(rated(TABLE)), anchors=anchors).simulate(0).parameters
    np.testing.assert_allclose(truth["easiness"].sel(item="i2"), [2, 0.5, -1])
    assert truth["discrimination"].sel(item="i2") == pytest.approx(1.5)
    assert {"ability_coef", "ability_person_sd"} <= set(truth)


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        (pd.DataFrame({"easiness": [1.0]}, ["other"]), "No anchor"),
        (pd.DataFrame({"b": [1.0]}, ["i1"]), "needs a column easiness"),
        (pd.DataFrame({"easiness": [1.0], "discrimination": [2.0]}, ["i1"]), "discriminations other than 1"),
    ],
)
def test_bad_anchors(anchors, message):
    with pytest.raises(irt.ModelError, match=message):
        irt.rasch(DATA, anchors=anchors)


def test_arguments_of_the_wrong_type():
    ratings = responses(rated(TABLE))
    for keywords in ({"discrimination": 1.5}, {"anchors": 3}, {"priors": 1}):
        with pytest.raises(irt.ModelError, match=next(iter(keywords))):
            irt.graded(ratings, **keywords)
    with pytest.raises(irt.ModelError, match="shared"):
        irt.mixture(irt.rasch(DATA), shared=1)


def test_what_a_mixture_takes():
    base = irt.rasch(DATA)
    assert irt.mixture(base, classes=1, membership="gender") is base
    with pytest.raises(irt.ModelError, match="integrated out"):
        irt.mixture(irt.two_pl(DATA, discrimination="1 + (1|person)"))
    with pytest.raises(irt.ModelError, match="kind varies within"):
        irt.mixture(base, membership="kind")
    with pytest.raises(irt.ModelError, match="shared= names 'discrimination'"):
        irt.mixture(base, shared=["discrimination"])


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, bayesirt.cli; print(sorted({'pymc', 'numba', 'arviz', 'matplotlib', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
