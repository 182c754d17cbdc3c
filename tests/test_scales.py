"""DIF, the anchors' error and drift, and linking. `test_truth` has them on fits of simulated data."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import bayesirt as irt
from bayesirt.formula.syntax import parse
from bayesirt.model.predictors import item_predictors
from bayesirt.model.variants import recalibration, with_items_by_group
from bayesirt.results.agreement import Lines, compare
from bayesirt.results.drift import find_drift
from tests.helpers import fit_at, fitted, long_table, rated, responses, stand_in_fit

TABLE = long_table(60, 6)
TWICE = pd.concat([TABLE.assign(wave=1), long_table(60, 6, slopes=2).assign(wave=2)])
BANK = pd.DataFrame({"easiness": [0.3, -1.0, 0.5], "discrimination": [0.7, 2.0, 1]}, ["i1", "i4", "i5"])
FORMATS = dict(zip(TABLE["item"], ["rasch", "two_pl", "three_pl"] * 2, strict=False))


def noisy(slope, easiness, rng):
    return Lines(slope * rng.lognormal(0, 0.05, (1000, 15)), easiness + rng.normal(0, 0.08, (1000, 15)))


def test_the_items_that_agree_set_the_scale():
    rng, slope, easiness = np.random.default_rng(0), np.linspace(0.8, 2, 15), np.resize([-1, 0, 1], 15)
    moved, steeper = -1.8 * (np.arange(15) < 5), np.where(np.arange(15) == 14, 0.2, 1)
    reference, focal = noisy(slope, easiness, rng), noisy(1.5 * slope * steeper, easiness + 0.4 * slope + moved, rng)
    found = compare(reference, focal, shares_unit=False)
    assert (found.unit.mean(), found.origin.mean()) == pytest.approx((1.5, 0.4), abs=0.01)
    np.testing.assert_allclose(found.difference.mean(axis=0)[:14], moved[:14], atol=0.02)
    assert np.flatnonzero(found.has_drifted).tolist() == [0, 1, 2, 3, 4, 14]
    trusted = compare(reference, focal, shares_unit=False, trusted=np.arange(15) == 0)
    assert trusted.origin.mean() == pytest.approx(0.4 - 1.8 / 0.8, abs=0.05)
    halves = compare(*(Lines(side.slope[:, 3:7] * 0 + 1, side.easiness[:, 3:7]) for side in (reference, focal)), True)
    assert halves.is_unclear
    assert not halves.has_drifted.any()


@pytest.mark.parametrize("text", ["0 + `a b`*c + (x|i|g:`True`)", "bs(age, df=3) + I(x^2) + (0 + C(w, Sum)||a/b)"])
def test_a_formula_can_be_written_out_again(text):
    assert parse(parse(text).text) == parse(text)


MODELS = {
    "rasch": lambda: irt.rasch(responses(TABLE), "age + (1|school/person)", "kind"),
    "pooled": lambda: irt.two_pl(responses(TABLE), "gender + (1|person)", "1 + (1 + gender|item)", spread="gender"),
    "fixed items": lambda: irt.two_pl(responses(TABLE), easiness="0 + item", discrimination="1"),
    "fixed persons": lambda: irt.two_pl(responses(TABLE), "0 + person", "0 + (1|item)"),
    "anchors": lambda: irt.two_pl(
        responses(TABLE), "1 + (1|person)", anchors=BANK, priors={"ability_person_sd": irt.Prior("Exponential", lam=1)}
    ),
    "traits": lambda: irt.graded(responses(rated(TABLE)), "(0 + kind|person)"),
    "rasch traits": lambda: irt.rasch(responses(TABLE), "gender + (0 + kind|person)", spread="gender"),
    "relabelled": lambda: irt.rasch(responses(TABLE.assign(male=1 * (TABLE["gender"] == "M"))), "male + (1|person)"),
    "3pl": lambda: irt.three_pl(responses(TABLE)),
    "testlets": lambda: irt.partial_credit(responses(rated(TABLE)), "(1|person) + (1|person:target)"),
    "nominal": lambda: irt.nominal(responses(rated(TABLE))),
    "formats": lambda: irt.mixed_format(responses(TABLE), FORMATS),
    "occasions": lambda: irt.rasch(responses(TWICE, repeated=True), "wave + (1|person) + (1|person:wave)"),
    "occasions, 2pl": lambda: irt.two_pl(responses(TWICE.astype({"wave": str}), repeated=True)),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_a_dif_model_that_needs_no_other(name, tmp_path):
    by = "wave" if "occasions" in name else "gender"
    design = with_items_by_group(MODELS[name]().design, by)
    fit = irt.load(stand_in_fit(irt.Model(design)).save(tmp_path / "fit.nc"))
    with pytest.warns(irt.ConvergenceWarning):
        assert fit.dif_fit(by) is fit
    with pytest.warns(irt.ConvergenceWarning):
        table = fit.dif(by, anchors=["i1", "i2"])
    assert np.isfinite(table.select_dtypes(float)).all(axis=None)
    assert ("slope_ratio" in table) == design.has_item_slopes
    assert table["gap"].nunique() == table["sd_ratio"].nunique() == (2 if "traits" in name else 1)
    assert (table["n_reference"] + table["n_focal"] == len(fit.data) / 6).all()
    assert_drawn(irt.plot.dif(table).axes[0], table, "dif")


def assert_drawn(axes, table, column=""):
    """The panel's intervals are the table's."""
    drawn = [segment[:, 0].tolist() for lines in axes.collections[::2] for segment in lines.get_segments()]
    expected = table[[f"{column}_{end}".lstrip("_") for end in ("lower", "upper")]].to_numpy().tolist()
    np.testing.assert_allclose(sorted(drawn), sorted(expected), atol=1e-9)


def test_figures_draw_their_tables(two_pl_fit, mixture_fit):
    assert_drawn(irt.plot.caterpillar(two_pl_fit).axes[0], two_pl_fit.items(), "easiness")
    assert_drawn(irt.plot.wright_map(two_pl_fit).axes[1], two_pl_fit.items(), "difficulty")
    assert_drawn(irt.plot.variances(two_pl_fit).axes[0], two_pl_fit.variances().query("quantity == 'sd'"))
    assert_drawn(irt.plot.class_profiles(mixture_fit).axes[0], mixture_fit.items(), "easiness")


def test_what_dif_refuses(two_pl_fit, mixture_fit):
    for by, options, message in [
        ("age", {}, "2 to 20 groups"),
        ("kind", {}, "2 to 20"),
        ("gender", {"draw": 1}, "draws"),
    ]:
        with pytest.raises(irt.ModelError, match=message):
            two_pl_fit.dif(by, **options)
    with pytest.raises(irt.ModelError, match="membership="):
        mixture_fit.dif("z90")


def linear_covariance(design, values):
    found = item_predictors(design, values)
    draws = np.concatenate([found[name][:, 0] for name in design.items.predictors], axis=1)
    return draws.mean(axis=0), np.cov(draws.T)


@pytest.mark.parametrize("name", ["two_pl_fit", "traits_fit", "rasch_fit"])
def test_a_table_of_items_carries_their_joint_error(name, request):
    fit = request.getfixturevalue(name)
    table = pd.read_csv(io.StringIO(fit.items().to_csv()))[::-1]
    design, rng = fit.model.update(anchors=table).design, np.random.default_rng(0)
    errors = {name: rng.normal(size=(50_000, 1, design.variables[name].size)) for name in design.anchor_errors}
    (mean, covariance), (carried_mean, carried) = (
        linear_covariance(fit.draws.design, fit.draws.flat()),
        linear_covariance(design, errors),
    )
    sds = np.sqrt(np.diag(covariance))
    assert np.abs((carried_mean - mean) / sds).max() < 0.1
    assert np.sqrt(np.mean(((carried - covariance) / np.outer(sds, sds)) ** 2)) < 0.05
    # The mean easiness is where independent errors fall shortest.
    easiness = (slice(len(table)),) * 2
    assert carried[easiness].mean() == pytest.approx(covariance[easiness].mean(), rel=0.15)


def test_bare_values_are_exact_and_sds_alone_are_independent(two_pl_fit):
    table, model = two_pl_fit.items(), two_pl_fit.model
    assert model.update(anchors=two_pl_fit).design.anchor_errors
    assert not model.update(anchors=two_pl_fit, exact_anchors=True).design.anchor_errors
    assert not model.update(anchors=table[["easiness", "discrimination"]]).design.anchor_errors
    with pytest.warns(irt.DataWarning, match="taken as independent"):
        design = irt.two_pl(model.data, anchors=table.filter(regex="^(?!error)")).design
    (loadings,) = design.predictors["easiness"].errors.values()
    np.testing.assert_allclose((loadings @ loadings.T).toarray(), np.diag(table["easiness_sd"] ** 2), atol=1e-7)


def test_a_drifted_anchor_is_freed_and_that_is_saved(two_pl_fit, tmp_path):
    bank = two_pl_fit.items()
    model = irt.two_pl(irt.Responses.design(1500, bank.index), anchors=bank)
    data, _ = model.simulate(0, {"ability_coef": 0.5, "ability_person_sd": 1.2})
    bank.loc["i3", ["easiness", "difficulty"]] = bank.loc["i3", "easiness"] - 1, np.nan
    with pytest.warns(irt.DataWarning, match="anchors i3 have drifted"):
        fit = irt.load(fitted(irt.two_pl(data, anchors=bank)).save(tmp_path / "fit.nc"))
    assert fit.diagnose().ok
    assert fit.coefficients()["mean"].tolist() == pytest.approx([0.5], abs=0.12)
    assert fit.variances()["mean"][0] == pytest.approx(1.2, abs=0.12)
    # The first fit knew its origin to about 1 / sqrt(500).
    assert fit.coefficients()["sd"].item() > 0.055
    drift = fit.anchor_drift()
    assert drift.query("freed")["drift"].to_dict() == pytest.approx({"i3": 1}, abs=0.2)
    assert fit.items().loc["i3", "easiness"] == pytest.approx(bank.loc["i3", "easiness"] + 1, abs=0.2)
    assert_drawn(irt.plot.anchor_drift(fit).axes[0], drift, "drift")
    assert not fit.model.update().design.spec.freed


def test_anchors_of_any_model_can_be_calibrated_anew():
    bank = stand_in_fit(MODELS["formats"]()).items(["i1", "i2", "i3"])
    model = irt.mixed_format(responses(TABLE), FORMATS, "age + (1|school/person)", "kind + (1|item)", anchors=bank)
    for anchored in (model, irt.mixture(model), model.update(ability="0 + person")):
        design = recalibration(anchored.design)
        assert design.predictors["easiness"].known is None
        assert design.latent.has_population
        assert design.predictors["guessing"].known["i3"] == pytest.approx(
            anchored.design.predictors["guessing"].known["i3"]
        )


def test_slopes_that_the_new_responses_hardly_show_are_no_drift():
    slopes = np.tile([0.4, 2.5], 5)
    bank = pd.DataFrame(
        {"easiness": np.linspace(-1.5, 1.5, 10), "discrimination": slopes}, [f"i{n + 1}" for n in range(10)]
    )
    found = find_drift(irt.two_pl(responses(long_table(40, 10, slopes=slopes, school_sd=0)), anchors=bank).design).table
    # Pooled about their mean, the flat items would seem steeper than they were, and the steep ones flatter.
    assert abs(found["log_slope_ratio"][::2].mean() - found["log_slope_ratio"][1::2].mean()) < 0.5
    assert not found["has_drifted"].any()


def test_rasch_anchors_keep_their_unit_in_a_2pl(rasch_fit):
    assert not irt.two_pl(rasch_fit.data, anchors=rasch_fit).design.sd_is_unit
    with pytest.warns(irt.DataWarning, match="not the unit"):
        irt.two_pl(rasch_fit.data, anchors=rasch_fit.items()[["easiness"]])


def test_graded_anchors_are_not_taken_for_partial_credit():
    data = responses(rated(TABLE))
    with pytest.raises(irt.ModelError, match="of the family graded"):
        irt.partial_credit(data, discrimination="1 + (1|item)", anchors=stand_in_fit(irt.graded(data)))


@pytest.mark.parametrize("family", ["rasch", "two_pl", "three_pl"])
def test_linking_constants_against_tam(reference_data, family):
    known = json.loads((reference_data / "reference/linking.json").read_text())
    model, fits = getattr(irt, family)(responses(long_table(30, 8))), []
    for form in ("reference_form", "new_form"):
        table = (
            pd.DataFrame(known[form]).set_index("item").set_axis(["discrimination", "difficulty", "guessing"], axis=1)
        )
        fits.append(
            fit_at(
                model, {name: table[name] for name in table if name in (*model.design.items.parameters, "difficulty")}
            )
        )

    def constants(method, weights="uniform"):
        link = irt.link(*fits, method, weights=weights)
        return {"A": link.slope, "B": link.intercept}

    if family == "rasch":
        for method, shift in known["rasch_uniform_weights"]["base_r"].items():
            assert constants(method) == pytest.approx({"A": 1, "B": shift}, abs=1e-5)
        return
    for method in ("mean_mean", "mean_sigma"):
        assert constants(method) == pytest.approx({name: known[method][name] for name in "AB"}, abs=1e-5)
    for weights, methods in known["characteristic_curve"]["2PL" if family == "two_pl" else "3PL"].items():
        for method, theirs in methods.items():
            assert constants(method, weights.removesuffix("_weights")) == pytest.approx(theirs["tam"], abs=1e-5)


@pytest.mark.parametrize("builder", [irt.graded, irt.nominal])
def test_a_link_undoes_a_change_of_scale(builder):
    model = builder(responses(rated(TABLE)))
    old = model.simulate(0, {"discrimination": np.linspace(0.8, 2, 6)}).parameters
    slope, level = ("slope", "intercept") if "slope" in old else ("discrimination", "easiness")
    new = {slope: 1.3 * old[slope], level: old[level] + 0.4 * old[slope]}
    first, second = fit_at(model, old), fit_at(model, new)
    for method in ("stocking_lord", "haebara", "mean_mean"):
        link = irt.link(first, second, method)
        assert (link.slope, link.intercept) == pytest.approx(
            (1.3, 0.4), abs=1e-4 if builder is irt.graded or method != "mean_mean" else 0.3
        )
    link = irt.link(first, second)
    pd.testing.assert_frame_equal(link.items, first.items(), atol=1e-4)
    assert "stocking_lord" in repr(link)
