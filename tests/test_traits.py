"""Items on several traits, slopes of either sign, and growth."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesirt as irt
from bayesirt.marginal.persons import draw_persons
from bayesirt.model.build import build_design
from bayesirt.model.predictors import Rows, trait_slopes
from bayesirt.model.values import flattened
from bayesirt.results.curves import Curves
from bayesirt.results.persons import trait_covariance
from bayesirt.sampling.reflect import mirrors, upright
from bayesirt.storage import format_1
from benchmarks.truth import traits as scenarios
from benchmarks.truth.estimates import information_in_testlet
from tests.helpers import fit_at, fitted, long_table, rated, responses, stand_in_fit
from tests.test_own_nodes import SEVERAL, several

TABLE = long_table(60, 12)
DATA = responses(TABLE)
ITEMS = DATA.items.tolist()
BLOCKS = {"a": ITEMS[:4], "b": ITEMS[4:8], "c": ITEMS[8:]}
BIFACTOR = {"general": ITEMS, **BLOCKS}
SLOPES = pd.DataFrame(
    {name: DATA.items.isin(its) * (1.5 if name == "general" else 1.0) for name, its in BIFACTOR.items()}, ITEMS
)
EASINESS = np.linspace(-1, 1, 12)

pytestmark = pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")


def twice(waves=("t1", "t2")):
    return responses(
        pd.concat(
            long_table(60, 6, seed)[["person", "item", "kind", "response"]].assign(wave=wave)
            for seed, wave in enumerate(waves)
        ),
        repeated=True,
    )


@pytest.fixture(scope="module")
def known_bifactor():
    return fit_at(
        irt.two_pl(DATA, traits=BIFACTOR, correlated=False), {"trait_discrimination": SLOPES, "easiness": EASINESS}
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"traits": BIFACTOR},
            "items of a, b and c are also on general.*correlated=False|a, b, c.*general.*correlated=False",
        ),
        ({"traits": {"a": ITEMS, "b": ITEMS}, "correlated": False}, "a.* b have the same items"),
        ({"traits": {"a": ITEMS[:10], "b": ITEMS[10:]}, "correlated": False}, "slopes on b apart"),
        ({"traits": {"g": ITEMS, "a": ITEMS[:10], "pair": ITEMS[10:]}, "correlated": False}, "slopes on pair apart"),
        ({"traits": {"a": ITEMS[:11], "lone": ITEMS[11:]}}, "lone apart"),
        ({"traits": {"a": ITEMS[:5], "b": ITEMS[6:]}}, "i6 are on no trait"),
        ({"traits": {"a": ITEMS, "b": []}}, "b have no items"),
        ({"traits": {"a": ITEMS}}, "from 2 to"),
        ({"traits": BLOCKS | {"a": ["i1", "i1", "i2", "i3", "i4"]}}, "i1 twice"),
        ({"traits": "part"}, "item column 'part'"),
        ({"correlated": False}, "about the traits"),
        ({"traits": BLOCKS, "ability": "(1 + seconds|person)"}, "plain"),
        ({"traits": BIFACTOR, "correlated": False, "ability": "seconds + (1|person)"}, "into easiness"),
        (
            {"traits": BIFACTOR, "correlated": False, "anchors": pd.DataFrame({"easiness": [0.0]}, ["i1"])},
            "cannot be anchors",
        ),
    ],
)
def test_patterns_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(irt.ModelError, match=message):
        irt.two_pl(DATA, **arguments)


def test_traits_stand_for_a_formula_and_take_over_no_column():
    data = responses(TABLE.assign(trait=TABLE["age"]))
    stated = irt.two_pl(data, "trait + (1|school/person)", traits="kind")
    written = irt.two_pl(data, "trait:kind + (0 + kind|school) + (0 + kind|person)")
    assert stated.priors()["prior"].tolist() == written.priors()["prior"].tolist()
    np.testing.assert_array_equal(stated.simulate(1).data.score, written.simulate(1).data.score)
    pd.testing.assert_series_equal(stated.data.column("trait"), data.column("trait"))
    assert stated.update(traits=BLOCKS).design.latent.traits.levels.tolist() == list(BLOCKS)


@pytest.mark.parametrize("signed", [False, True])
def test_the_logit_is_the_sum_of_slopes_times_abilities(signed):
    slopes = SLOPES * np.random.default_rng(0).uniform(-1.0 if signed else 0.2, 2, SLOPES.shape)
    model = irt.two_pl(DATA, traits=BIFACTOR, correlated=False, signed=signed)
    fit = fit_at(model, {"trait_discrimination": slopes.iloc[::-1, ::-1], "easiness": EASINESS})
    np.testing.assert_allclose(fit.loadings()["discrimination"], slopes.stack()[SLOPES.stack() > 0])
    np.testing.assert_allclose(fit.items()["discrimination"], np.linalg.norm(slopes, axis=1))
    theta = [0.5, -1.0, 0.3, 2.0]
    rows = pd.DataFrame({"item": ITEMS, **{f"ability_{name}": its for name, its in zip(BIFACTOR, theta, strict=True)}})
    np.testing.assert_allclose(fit.predict(rows)["mean"], special.expit(slopes @ theta + EASINESS))
    nodes, weights = special.roots_hermitenorm(40)
    averaged = (
        special.expit(np.outer(np.linalg.norm(slopes, axis=1), nodes) + EASINESS[:, None]) @ weights / weights.sum()
    )
    np.testing.assert_allclose(fit.predict(rows[["item"]])["mean"], averaged, atol=1e-4)


def test_items_on_the_same_traits_pool_their_directions():
    means = {"a over general": np.log(0.5), "b over general": 0.0, "c over general": np.log(2)}
    model = irt.two_pl(
        DATA, traits={"general": ITEMS, **dict(zip("abc", BLOCKS.values(), strict=True))}, correlated=False
    )
    slopes = (
        model.simulate(1, {"direction": means, "direction_item_sd": 0}).parameters["trait_discrimination"].to_numpy()
    )
    np.testing.assert_allclose(slopes[:, 1:].sum(axis=1) / slopes[:, 0], np.repeat([0.5, 1, 2], 4))


def test_loadings_and_omega_by_their_formulas(known_bifactor):
    variance = 1.5**2 + 1 + 1.702**2
    np.testing.assert_allclose(known_bifactor.loadings()["loading"], np.tile([1.5, 1], 12) / np.sqrt(variance))
    table = known_bifactor.omega()[["omega", "omega_hierarchical", "ecv"]]
    total = 18**2 + 3 * 4**2 + 12 * 1.702**2
    np.testing.assert_allclose(table.loc["general"], [(18**2 + 48) / total, 18**2 / total, 2.25 / 3.25])
    np.testing.assert_allclose(table.loc["b"], np.array([52, 16, 1]) / [52 + 4 * 1.702**2, 52 + 4 * 1.702**2, 3.25])

    # A testlet model is the same thing, with the slopes in proportion.
    testlets = irt.two_pl(responses(TABLE), "(1|person) + (1|person:target)")
    same = fit_at(testlets, {"discrimination": 1.5, "easiness": EASINESS, "ability_person_target_sd": 1 / 1.5})
    np.testing.assert_allclose(same.omega()[table.columns].iloc[0], table.loc["general"])
    assert "one discrimination multiplies all of (1|person)" in " ".join(repr(testlets).split())


def test_omega_scores_an_item_by_its_sign_on_that_trait():
    traits = {"a": ITEMS[:4], "b": ITEMS[3:]}
    slopes = pd.DataFrame({name: 1.5 * DATA.items.isin(its) for name, its in traits.items()}, ITEMS)
    slopes.loc[[ITEMS[3], ITEMS[8]], "b"] = -0.6, -1.5
    fit = fit_at(irt.two_pl(DATA, traits=traits, correlated=False, signed=True), {"trait_discrimination": slopes})
    loadings = slopes[:4] / np.sqrt((slopes[:4] ** 2).sum(axis=1).to_numpy()[:, None] + 1.702**2)
    common, noise = (loadings.sum() ** 2).sum(), 4 - (loadings**2).sum(axis=None)
    assert fit.omega().loc["a", "omega"] == pytest.approx(common / (common + noise))
    np.testing.assert_array_equal(fit.items()["p_negative"].iloc[[0, 3, 8]], [0, np.nan, 1])


def test_numbered_waves_are_in_their_numbers_order():
    with pytest.warns(irt.DataWarning, match="the first wave is w10, not w2"):
        model = irt.rasch(twice(("w2", "w9", "w10")), "wave + (0 + wave|person)")
    table = stand_in_fit(model).change("wave")
    assert (table.attrs["start"], table.attrs["end"]) == ("w2", "w10")


def test_information_on_the_general_trait_allows_for_the_others(known_bifactor):
    curves = Curves(known_bifactor.draws)
    expected = sum(information_in_testlet(part, 1 / 1.5, curves.grid, 1.5) for part in EASINESS.reshape(3, 4))
    np.testing.assert_allclose(curves.information(np.arange(12))[0, 0], expected, rtol=0.04)


def test_persons_may_be_integrated_a_few_at_a_time(known_bifactor, monkeypatch):
    at_once = known_bifactor.score(DATA)
    monkeypatch.setattr("bayesirt.marginal.persons._PERSON_DRAWS", 2000)
    pd.testing.assert_frame_equal(known_bifactor.score(DATA), at_once, atol=1e-5)
    drawn = draw_persons(known_bifactor.draws.design, known_bifactor.draws.flat(), np.random.default_rng(0))[0]
    means = drawn["ability_person_effect"].mean(axis=(0, 1))[::4]
    assert np.corrcoef(means, at_once["ability_general"])[0, 1] > 0.95


def test_a_person_without_responses_gets_the_population():
    model = irt.two_pl(DATA, "(1|school/person)", traits=BLOCKS)
    new = pd.DataFrame({"person": ["blank", "other"], "school": [99, 0], "item": "i1", "response": [np.nan, 1]})
    scores = fit_at(model, {"ability_school_sd": 0.75}).score(new).loc["blank"]
    np.testing.assert_allclose(scores[["ability_a", "ability_b_sd"]], [0, 1.25], atol=1e-4)


def test_what_cannot_be_done_with_items_on_several_traits_is_refused(known_bifactor):
    with pytest.raises(irt.ModelError, match="on its main trait"):
        known_bifactor.dif("gender")
    with pytest.raises(irt.ModelError, match="cannot be anchors"):
        irt.two_pl(DATA, anchors=known_bifactor.items())
    with pytest.raises(irt.DataError, match="ability_general"):
        known_bifactor.predict(pd.DataFrame({"item": ["i1"], "ability": 0.0}))


@pytest.mark.parametrize("name", ["4pl, crossed", "graded, signed", "mixed, crossed", "mixed growth", "mixed testlets"])
def test_every_call_works(name, tmp_path):
    fit = stand_in_fit(several(name))
    loaded = irt.load(fit.save(tmp_path / "fit.nc"))
    for call in ("persons", "loadings", "omega", "plausible_values", "reliability", "class_differences", "predict"):
        pd.testing.assert_frame_equal(getattr(loaded, call)(), getattr(fit, call)())
    for collateral in (True, False):
        scores = fit.score(fit.data.drop(persons=["p1", "p2"]), collateral=collateral).filter(like="ability")
        pd.testing.assert_frame_equal(scores, fit.persons(collateral=collateral)[2:].filter(like="ability"), atol=1e-3)
    assert np.isfinite(fit.to_arviz(log_likelihood=True)["log_likelihood"]["response"]).all()
    for figure in (irt.plot.loadings, irt.plot.wright_map, irt.plot.information):
        plt.close(figure(fit))


@pytest.mark.parametrize(
    ("make", "n_mirrors"),
    [
        (lambda: irt.two_pl(DATA, "age + (1|school/person)", traits=BLOCKS, signed=True), 3),
        (lambda: irt.two_pl(DATA, traits=BLOCKS, signed=True, discrimination="1 + (1|item)"), 1),
        (lambda: irt.two_pl(DATA, "gender + (1|person)", traits=BIFACTOR, correlated=False, signed=True), 4),
        (lambda: irt.two_pl(DATA, "seconds + (1|person) + (1|person:kind)", signed=True), 1),
        (lambda: irt.two_pl(twice(), "wave + (0 + wave|person)", signed=True), 1),
        (lambda: irt.nominal(responses(rated(TABLE)), traits=BLOCKS | {"a": ITEMS[:5]}, signed=True), 3),
        (lambda: irt.mixture(irt.two_pl(DATA, signed=True)), 2),
        (lambda: irt.nominal(responses(rated(TABLE))), 0),
        (lambda: irt.two_pl(DATA, signed=True, anchors=pd.DataFrame({"easiness": 0, "discrimination": -1}, ["i1"])), 0),
    ],
)
def test_a_mirror_changes_no_probability_and_is_undone(make, n_mirrors):
    fit = stand_in_fit(make())
    design, values = fit.draws.design, fit.draws.complete
    assert len(mirrors(design)) == n_mirrors
    rows = Rows.of_responses(design)
    for mirror in mirrors(design):
        in_one_chain = np.array([False, True])[:, None, None, None]
        turned = {
            name: np.where(in_one_chain & mirror.elements.get(name, False), -its, its) for name, its in values.items()
        }
        assert not np.allclose(trait_slopes(design, turned), trait_slopes(design, values))
        np.testing.assert_allclose(rows.log_probabilities(turned), rows.log_probabilities(values), atol=1e-9)
        for name, its in upright(design, turned).items():
            np.testing.assert_allclose(its, upright(design, values)[name])


@pytest.mark.filterwarnings("ignore::bayesirt.ConvergenceWarning")
def test_reversed_items_show_as_negative():
    table, truth = scenarios.reversed_items(np.random.default_rng(0))
    fit = fitted(scenarios.with_signs(responses(table)), draws=400, chains=2)
    found, slopes = fit.loadings(), truth.slopes[truth.slopes != 0]
    assert fit.path == "integrated"
    assert np.abs((found["discrimination"] - slopes) / found["discrimination_sd"]).max() < 3
    np.testing.assert_allclose(found["p_negative"], slopes < 0, atol=0.01)
    assert not fit.item_fit()["unrelated"].any()


@pytest.mark.parametrize(
    ("formulas", "estimated"),
    [
        (("wave + (0 + wave|person)",), [False, True]),
        (("(0 + C(wave)|person)",), [False, True]),
        (("(0 + kind|person)",), [False, False]),
        (("(0 + wave:kind|person)",), [False, True, False, True]),
        (("wave + (0 + wave|person)", "1 + (1|item)", "wave + (1|item)"), [False, False]),
    ],
)
def test_only_the_first_of_traits_that_share_items_is_the_unit(formulas, estimated):
    assert irt.two_pl(twice(), *formulas).design.latent.residual.estimated.tolist() == estimated


def test_a_fit_of_format_1_keeps_its_unit_on_every_occasion():
    design = irt.two_pl(twice(), "wave + (0 + wave|person)").design
    assert build_design(replace(design.spec, defaults=format_1.DEFAULTS), design.data).latent.residual.sds == (1.0, 1.0)


@pytest.mark.parametrize(
    ("waves", "formula"),
    [
        (("t1", "t2"), "wave + (0 + wave|person)"),
        ((1, 2, 4), "C(wave) + (0 + C(wave)|person)"),
        ((1, 2, 4), "wave + (1 + wave|person)"),
        (("t1", "t2"), "wave + (1 + wave|person)"),
    ],
)
def test_each_occasion_has_an_ability_and_change_is_their_difference(waves, formula):
    fit = stand_in_fit(irt.two_pl(twice(waves), formula))
    assert fit.persons().filter(regex=r"\d$").columns.tolist() == [f"ability_{wave}" for wave in waves]
    assert fit.plausible_values(1).columns.tolist() == [f"pv_{wave}_1" for wave in waves]
    change = fit.change("wave")
    assert (change.attrs["start"], change.attrs["end"]) == (waves[0], waves[-1])
    np.testing.assert_allclose(fit.change("wave", waves[-1], waves[0])["change"], -change["change"])
    expected = fit.persons()[f"ability_{waves[-1]}"] - fit.persons()[f"ability_{waves[0]}"]
    assert np.sqrt(np.mean(((change["change"] - expected) / change["change_sd"]) ** 2)) < 0.4  # of 16 draws


def test_change_says_what_it_cannot_know():
    with pytest.warns(irt.DataWarning, match="pre less post"):
        stand_in_fit(irt.rasch(twice(("pre", "post")), "wave + (0 + wave|person)")).change("wave")
    with pytest.raises(irt.ModelError, match="does not depend on wave"):
        stand_in_fit(irt.rasch(twice())).change("wave")
    by_trait = stand_in_fit(irt.rasch(twice(), "wave:kind + (0 + wave:kind|person)", "0 + (1|item)")).change("wave")
    assert {"change_a", "p_positive_b"} < set(by_trait)
    assert stand_in_fit(SEVERAL["slope by response"](DATA)).persons().columns[0] == "ability"


def with_ages():
    """Two waves, of which p1 missed the second."""
    table = twice().to_frame()
    later, rng = table["wave"] == "t2", np.random.default_rng(0)
    table["age"] = rng.normal(size=(60, 2))[pd.factorize(table["person"])[0], later.astype(int)] + later
    table["months"], table["teacher"] = 6.0 * later, np.floor(table["age"]).astype(int)
    return table[~(later & (table["person"] == "p1"))]


@pytest.mark.parametrize(
    ("formula", "needs_responses"),
    [
        ("months + (1 + wave|person)", False),
        ("(0 + wave||person) + (1|person)", False),
        ("age + (1|teacher) + (0 + wave|person)", True),
        ("wave + (1 + wave|person) + (1|person:wave)", True),
    ],
)
def test_what_describes_an_occasion_counts_in_its_ability(formula, needs_responses, tmp_path):
    table = with_ages()
    fit = stand_in_fit(irt.two_pl(responses(table, repeated=True), formula))
    design, values = fit.draws.design, flattened(fit.draws.complete)
    seen = Rows.of_responses(design).ability(values)[:, 0]
    drawn = fit.idata.posterior["ability"].to_numpy().reshape(len(seen), 60, 2)
    np.testing.assert_allclose(drawn[:, design.data.person, design.response_traits], seen, atol=1e-6)

    persons = fit.persons()
    apart = (persons[["ability_t1", "ability_t2"]] - drawn.mean(axis=0)) / drawn.std(axis=0)
    assert np.sqrt(np.nanmean(apart**2)) < 0.4  # of 16 draws
    assert np.nanmean(drawn.var(axis=0, ddof=1) / persons.filter(like="_sd") ** 2) == pytest.approx(1, abs=0.15)
    assert persons.isna().any(axis=1).tolist() == [needs_responses] + [False] * 59
    assert ("age" in persons.attrs["conditioned_on"]) == ("age" in formula)
    assert len(fit.ranks("person", parameter="ability_t2")) == 60 - needs_responses
    for call in ("reliability", "omega", "loadings"):
        assert getattr(fit, call)().notna().all(axis=None)
    pd.testing.assert_frame_equal(irt.load(fit.save(tmp_path / "fit.nc")).persons(), persons)
    pd.testing.assert_frame_equal(fit.score(table[table["person"] != "p60"]), persons[:59], atol=1e-3)
    assert np.isnan(fit.score(table[table["wave"] == "t1"])["ability_t2"]).all() == needs_responses
    alone = fit.score(table.drop(columns=["age", "months", "teacher"]), collateral=False)
    pd.testing.assert_frame_equal(alone, fit.persons(collateral=False), atol=1e-3)
    assert alone.notna().all(axis=None) or "person:wave" in formula
    plt.close(irt.plot.wright_map(fit))


def test_the_population_at_an_occasion_counts_its_covariates():
    table = with_ages()
    model = irt.rasch(responses(table, repeated=True), "age + (0 + wave||person)")
    fit = fit_at(model, {"ability_coef": 2.0, "ability_person_sd": 1.0})
    ages = table.groupby(["wave", "person"])["age"].first().groupby("wave")
    found = trait_covariance(model.design, fit.draws.flat())[0, 0]
    np.testing.assert_allclose(np.diag(found), 1 + 4 * ages.var(ddof=0))
    with pytest.raises(irt.DataError, match="age must have one value for each person and wave"):
        fit.score(table.assign(age=np.linspace(0, 1, len(table))))
