"""Each family against its textbook formula and against mirt, and with each feature."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import bayesirt as irt
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.rules import rule_for
from bayesirt.model.predictors import mean_discrimination
from bayesirt.model.quantities import ItemValues, reported
from bayesirt.sampling.diagnostics import diagnose
from bayesirt.sampling.whitening.mode import find_modes
from bayesirt.studies.results import recovery
from tests.helpers import fitted, long_table, rated, responses, stand_in_fit

pytestmark = pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")

ABILITY = np.array([-1.3, 0.4])
STEPS = {"easiness_1": 1.0, "easiness_2": 0.3, "easiness_3": -1.1}
LOGITS = 1.4 * ABILITY[:, None] + [1.0, 0.3, -1.1]


def both(right):
    return np.column_stack([1 - right, right])


TEXTBOOK = {
    "two_pl": ({"easiness": 1.0}, both(special.expit(LOGITS[:, 0]))),
    "three_pl": ({"easiness": 1.0, "guessing": 0.2}, both(0.2 + 0.8 * special.expit(LOGITS[:, 0]))),
    "four_pl": ({"easiness": 1.0, "guessing": 0.2, "ceiling": 0.9}, both(0.2 + 0.7 * special.expit(LOGITS[:, 0]))),
    "graded": (STEPS, -np.diff(special.expit(LOGITS), prepend=1, append=0)),
    "generalised_partial_credit": (STEPS, special.softmax(np.cumsum(np.pad(LOGITS, ((0, 0), (1, 0))), 1), 1)),
    "nominal": (
        {"slope_1": -2.0, "slope_2": -0.8, "intercept_1": 0.5, "intercept_2": -1.0},
        special.softmax(ABILITY[:, None] * [-2.0, -0.8, 0] + [0.5, -1.0, 0], 1),
    ),
}


@pytest.mark.parametrize("family", TEXTBOOK)
def test_probabilities_are_those_of_the_textbook(family):
    parameters, expected = TEXTBOOK[family]
    data = irt.Responses.design(3, ["a", "b"], categories=expected.shape[1])
    anchors = pd.DataFrame(parameters | {"discrimination": 1.4}, ["a", "b"])
    fit = stand_in_fit(irt.mixed_format(data, {"a": family, "b": family}, anchors=anchors))
    found = fit.predict(pd.DataFrame({"item": "a", "ability": ABILITY}))["mean"].to_numpy().reshape(2, -1)
    np.testing.assert_allclose(found, expected[:, -found.shape[1] :])


# Against mirt

MIRT_NAMES = {"2PL": "two_pl", "3PL": "three_pl", "graded": "graded", "gpcm": "generalised_partial_credit"}
MIRT_NAMES["4PL"] = "four_pl"


def mirt_case(folder, name):
    """A builder on the data, mirt's estimates as anchors, and what else mirt stored."""
    known, rows = json.loads((folder / "reference" / f"{name}.json").read_text()), {}
    items, path = known["items"], folder / known["data_file"]
    if "nominal" in name:
        key = {item: entry["key"] for item, entry in items.items()}
        data = irt.read_responses(path, person="person", items=list(items), key=key)
        for item, entry in items.items():
            others = [(int(code), own) for code, own in entry["options"].items() if int(code) != entry["key"]]
            rows[item] = {"reference": entry["key"]}
            for k, (code, own) in enumerate(others, start=1):
                estimates = {f"slope_{k}": own["a"]["estimate"], f"intercept_{k}": own["d"]["estimate"]}
                rows[item] |= estimates | {f"option_{k}": code}
        return (lambda **given: irt.nominal(data, **given)), pd.DataFrame.from_dict(rows, "index"), known
    data = irt.read_responses(path, person="person", items=list(items))
    types = known.get("item_types", dict.fromkeys(items, "4PL"))
    names = {"a": "discrimination", "d": "easiness", "d1": "easiness_1", "d2": "easiness_2", "g": "guessing"}
    names["u"] = "ceiling"
    for item, entry in items.items():
        rows[item] = {names[key]: own["estimate"] for key, own in entry.items() if key in names}
        if types[item] == "gpcm":
            rows[item]["easiness_2"] -= rows[item]["easiness_1"]
        if "logit_g" in entry:
            rows[item]["guessing"] = special.expit(entry["logit_g"]["estimate"])
    families = {item: MIRT_NAMES[kind] for item, kind in types.items()}
    return (lambda **given: irt.mixed_format(data, families, **given)), pd.DataFrame.from_dict(rows, "index"), known


@pytest.mark.parametrize(
    "name", ["timss2011_aus_twn_mixed", "sat12_4pl_loglik", "sat12_nominal", "sat12_nominal_31items"]
)
def test_the_likelihood_at_mirts_estimates(reference_data, name):
    build, anchors, known = mirt_case(reference_data, name)
    # With every item anchored, the zero vector is a standard normal population.
    rule, expected = rule_for(build(anchors=anchors).design), known["log_likelihood_at_stored_parameters"]["value"]
    assert rule.on(Grid(2, 9))(np.zeros(2))[0] == pytest.approx(expected, abs=1e-5)
    assert rule(np.zeros(2))[0] == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("name", ["timss2011_aus_twn_mixed", "sat12_nominal_31items"])
def test_the_mode_is_mirts(reference_data, name):
    build, anchors, known = mirt_case(reference_data, name)
    formulas = dict.fromkeys(["easiness", "discrimination", *["guessing"] * ("mixed" in name)], "0 + item")
    design = build(**formulas).design
    rule = rule_for(design)
    guessing = rule.vector.places.get("guessing_coef", np.zeros(0, int)).ravel()

    def objective(x):
        """mirt's prior is flat but for guessing."""
        (value, gradient), apart = rule(x), (x[guessing] + 1.4) / 0.5
        gradient[guessing] -= apart / 0.5
        return apart @ apart / 2 - value, -gradient

    start = np.zeros(rule.vector.size)
    start[rule.vector.places["discrimination_coef"]] = 0.5
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "maxcor": 50})
    assert rule(found.x)[0] == pytest.approx(known["log_likelihood"], abs=0.01)
    ours, anchored = ItemValues.of(design, rule.vector.values(found.x)), stand_in_fit(build(anchors=anchors))
    for what in (what for what in reported(design.items) if not what.is_ratio):
        np.testing.assert_allclose(ours.get(what)[0], anchored.idata.posterior[what.name][0, 0], atol=0.02)


def test_scores_are_mirts_on_a_mixed_test(reference_data):
    build, anchors, known = mirt_case(reference_data, "timss2011_aus_twn_mixed")
    fit = stand_in_fit(build(anchors=anchors))
    fit.draws.values["ability_coef"][...], fit.draws.values["ability_person_sd"][...] = 0, 1
    theirs = pd.read_csv(reference_data / known["scores_file"], index_col=0)
    np.testing.assert_allclose(fit.persons()[["ability", "ability_sd"]], theirs.iloc[:, :2], atol=1e-4)


# With each feature

TABLE = rated(long_table(60, 6, schools=4))
FORMATS = {"i1": "rasch", "i2": "three_pl", "i3": "graded", "i4": "partial_credit", "i5": "nominal", "i6": "graded"}
BINARY = TABLE.assign(response=(TABLE["response"] > 1).astype(int))
MIXED = TABLE.assign(response=np.where(TABLE["target"] == 0, BINARY["response"], TABLE["response"]))
KEYED = TABLE.assign(response=np.array(list("DBCA"))[TABLE["response"]])
BUILDERS = {
    "four_pl": lambda **given: irt.four_pl(responses(BINARY), **given),
    "nominal": lambda **given: irt.nominal(responses(KEYED, key=dict.fromkeys(FORMATS, "A")), **given),
    "mixed_format": lambda **given: irt.mixed_format(responses(MIXED), FORMATS, **given),
}
FEATURES = {
    "schools": lambda build: build(ability="gender + (1|school/person)", easiness="kind + (1|item)", spread="gender"),
    "mixture": lambda build: irt.mixture(build(), membership="age"),
    "traits": lambda build: build(ability="(0 + kind|person)"),
    "anchors": lambda build: build(anchors=stand_in_fit(build()).items(["i2", "i4", "i5"])),
}


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("family", BUILDERS)
def test_every_table_survives_saving(family, feature, tmp_path):
    fit = stand_in_fit(FEATURES[feature](BUILDERS[family]))
    loaded = irt.load(fit.save(tmp_path / "fit.nc"))
    for name in ("coefficients", "variances", "items", "persons", "predict", "item_fit", "raw_scores", "priors"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)())
    assert np.isfinite(fit.item_fit()["infit"]).all()
    assert fit.ranks("item", fit.items().filter(like="discrimination").columns[0] + "_1" * (feature == "mixture")).size
    pd.testing.assert_frame_equal(loaded.score(fit.data), fit.score(fit.data))
    pd.testing.assert_frame_equal(fit.score(fit.data)[fit.persons().columns], fit.persons(), atol=1e-5)
    if (family, feature) == ("mixed_format", "mixture"):
        assert "Class profiles" in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("family", BUILDERS)
def test_anchors_and_simulation_give_back_the_items(family):
    source = stand_in_fit(BUILDERS[family]())
    bank = source.items()
    kept = bank.filter(regex=r"^(easiness|slope|intercept|discrimination|guessing|ceiling)(_\d)?$").columns
    pd.testing.assert_frame_equal(
        stand_in_fit(source.model.update(anchors=bank, exact_anchors=True)).items()[kept], bank[kept]
    )
    truth = source.model.simulate(3).parameters
    given = {what.name: truth[what.name] for what in reported(source.draws.design.items)}
    again = source.model.simulate(4, given).parameters
    for name in given:
        np.testing.assert_allclose(again[name], truth[name], atol=1e-6)


@pytest.mark.parametrize("family", BUILDERS)
def test_a_model_and_its_fit_travel_to_another_process(family):
    fit = stand_in_fit(BUILDERS[family]())
    items = fit.items()
    again, model = pickle.loads(pickle.dumps((fit, fit.model)))
    pd.testing.assert_frame_equal(again.items(), items)
    assert all(
        model.design.items.parameters[name].link is its.link for name, its in fit.model.design.items.parameters.items()
    )
    pd.testing.assert_frame_equal(again.persons(), fit.persons())


def test_a_keyed_nominal_fit_shows_each_distractor():
    fit = stand_in_fit(BUILDERS["nominal"]())
    assert fit.items().loc["i1", ["option_1", "option_2", "option_3", "reference"]].tolist() == list("BCDA")
    assert [line.get_label() for line in irt.plot.item_curves(fit, ["i1"]).axes[0].lines] == list("BCDA")
    new = pd.DataFrame({"person": ["x", "y"], "item": "i1", "response": ["b", "D"]})
    assert fit.score(new)["ability"].nunique() == 2
    right = fit.model.update(families=dict.fromkeys(FORMATS, "two_pl")).data.score
    np.testing.assert_array_equal(right, fit.data.score == 3)


def keyed_classes():
    """Two simulated classes that prefer different distractors."""
    rng = np.random.default_rng(8)
    theta, is_second = rng.normal(size=(400, 1, 1)), rng.random((400, 1, 1)) < 0.35
    logits = theta * [0, -1.3, -1.3] + np.where(is_second, [0, 0.5, -2], [0, -2, 0.5]) + rng.gumbel(size=(400, 6, 3))
    return pd.DataFrame(np.array(list("ABC"))[logits.argmax(axis=2)]).add_prefix("q")


def test_ability_runs_the_same_way_in_every_class_and_a_mirrored_chain_is_a_problem():
    model = irt.mixture(irt.nominal(irt.Responses.from_wide(keyed_classes(), key="A" * 6)))
    for mode in find_modes(rule_for(model.design)):
        np.testing.assert_allclose(mean_discrimination(model.design, mode.values), 1.3, atol=0.4)
    draws = stand_in_fit(model).draws
    for signs, is_problem in (([[1, 1], [1, 1]], False), ([[1, 1], [1, -1]], True)):
        slopes = np.broadcast_to(3.0 * np.array(signs)[:, None, :, None], (2, 8, 2, 1))
        found = diagnose(model.design, {**draws.values, "discrimination_coef": slopes}, draws.statistics)
        assert any("backwards" in problem for problem in found.problems) == is_problem


def test_a_nominal_key_has_an_even_chance_at_its_difficulty():
    model = irt.nominal(irt.Responses.from_wide(keyed_classes(), key="A" * 6))
    given = {"slope_contrast_1": 0.0, "discrimination": 1.5, "difficulty": 0.7}
    truth = model.simulate(0, given).parameters
    np.testing.assert_allclose(np.exp(truth["slope"] * 0.7 + truth["intercept"]).sum("option"), 1)


def test_nominal_items_keep_their_key_and_their_options():
    answers = keyed_classes()
    fit = stand_in_fit(irt.nominal(irt.Responses.from_wide(answers, key="A" * 6, omitted=["."])))
    with pytest.raises(irt.DataError, match="q5 has another key here than in the anchors"):
        irt.nominal(irt.Responses.from_wide(answers, key="AAAAAB"), anchors=fit.items())
    with pytest.raises(irt.DataError, match="make these cells blank"):
        fit.score(answers.assign(q2="."))


def test_steps_anchor_only_their_own_family_and_a_ceiling_is_above_guessing():
    table = long_table(60, 4)
    data = responses(rated(table).where(table["kind"] == "a", table))
    anchors = stand_in_fit(irt.mixed_format(data, {"a": "graded", "b": "two_pl"})).items()
    with pytest.raises(irt.ModelError, match="of the family graded"):
        irt.mixed_format(data, {"a": "generalised_partial_credit", "b": "two_pl"}, anchors=anchors)
    with pytest.raises(irt.ModelError, match="above the guessing"):
        irt.four_pl(responses(table), guessing=0.2, ceiling=0.05)


def test_families_are_named_in_any_of_the_ways():
    table = MIXED.assign(format=np.where(MIXED["target"] == 0, "MC", "CR"))
    by_value = {"MC": "three_pl", "CR": "graded"}
    data = responses(table.assign(family=table["format"].map(by_value)))
    expected = dict(zip(FORMATS, ["three_pl"] * 2 + ["graded"] * 4, strict=True))
    for families in (expected, pd.Series(expected), "family", by_value, {"format": by_value}):
        assert irt.mixed_format(data, families).design.spec.families == expected
    bad = {
        "no family for the item i6": dict(list(expected.items())[:-1]),
        "no family for the format CR": {"MC": "three_pl"},
        "There is no family 'CR', 'MC'": "format",
        "item column 'typ'": "typ",
    }
    for message, families in bad.items():
        with pytest.raises(irt.ModelError, match=message):
            irt.mixed_format(data, families)
    with pytest.raises(irt.ModelError, match="could be values of format or of other"):
        irt.mixed_format(responses(table.assign(other=np.where(table["kind"] == "a", "MC", "CR"))), by_value)
    with pytest.raises(irt.ModelError, match="has no guessing"):
        irt.mixed_format(data, {"MC": "two_pl", "CR": "graded"}, guessing=0.2)
    with pytest.raises(irt.DataError, match="i3"):
        irt.mixed_format(data, {"MC": "two_pl", "CR": "two_pl"})


def test_update_is_the_builder_called_again():
    prior, data = {"easiness_coef": irt.Prior("Normal", sigma=9)}, responses(BINARY)
    model = irt.three_pl(data, priors=prior)
    changed = model.update(ability="age + (1|person)", guessing=0.25, classes=2, membership="gender")
    expected = irt.mixture(irt.three_pl(data, "age + (1|person)", guessing=0.25, priors=prior), 2, "gender")
    assert repr(changed) == repr(expected)
    assert changed.priors().equals(expected.priors())
    assert changed.update(ability="(1|person)", guessing="1 + (1|item)", classes=1).priors().equals(model.priors())
    assert model.update(priors={"easiness_coef": None}).priors().equals(irt.three_pl(data).priors())
    with pytest.raises(irt.ModelError, match="has no discrimination"):
        irt.rasch(data).update(discrimination="1")
    with pytest.raises(irt.ModelError, match="no abilty"):
        model.update(abilty="1")


def test_every_family_is_sampled_and_recovered():
    """One simulated test has items of them all, with `spread` as well."""
    families = [*TEXTBOOK, "rasch", "partial_credit", "rating_scale"] * 2
    items = pd.DataFrame({"family": families}, [f"q{n}" for n in range(len(families))])
    sizes = [2 if name == "rasch" or name.endswith("pl") else 3 for name in families]
    persons = pd.DataFrame({"group": np.resize(["a", "b"], 600)})
    table = persons.rename_axis("person").reset_index().merge(items.rename_axis("item").reset_index(), how="cross")
    table["response"] = table["person"] % np.tile(sizes, 600)
    model = irt.mixed_format(responses(table), "family", spread="group")
    rng = np.random.default_rng(0)
    given = {"ability_person_sd": 1.2, "spread_coef": 0.4, "easiness_coef": 0, "easiness_item_sd": 0.7}
    given |= {"discrimination_coef": 1.0, "discrimination_item_sd": 0.25}
    given |= {name: rng.uniform(0.3, 0.8) for name in model.design.items.series}
    data, truth = model.simulate(0, given)
    fit = fitted(model.update(data))
    assert fit.diagnose().ok, fit.diagnose().problems
    found = recovery(fit, truth)
    z = ((found["mean"] - found["truth"]) / found["sd"]).abs()
    assert z.max() < 3.8
    assert 0.5 < z.mean() < 1.1  # a standard normal's is 0.8


def test_testlets_are_sampled_and_recovered():
    model = irt.rasch(responses(long_table(300, 12)), "(1|person) + (1|person:target)")
    given = {"ability_person_sd": 1.0, "ability_person_target_sd": 1.2, "easiness_coef": 0, "easiness_item_sd": 0.7}
    fit = fitted(model.update(model.simulate(0, given).data))
    assert fit.diagnose().ok, fit.diagnose().problems
    for name in ("ability_person_sd", "ability_person_target_sd"):
        draws = fit.idata.posterior[name]
        assert abs(draws.mean() - given[name]) < 3 * draws.std() < 0.45
