"""Names match in scoring, prediction, anchors and joins as they do in reading."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import bayesirt as irt
from bayesirt.api.specfile import SpecFile
from bayesirt.storage.spreadsheet import write_csv
from tests.helpers import fitted, long_table, rated, responses, stand_in_fit, widen

TABLE = long_table(60, 6).drop(columns=["position", "seconds"])
TABLE = TABLE.assign(school=TABLE["school"] + 8, item=TABLE["item"].str.replace("i", "Q"))
PUPIL = TABLE[TABLE["person"] == "p3"]  # of school 10


@pytest.fixture(scope="module")
def fit():
    return stand_in_fit(irt.rasch(responses(TABLE), "gender + age + (1|school/person)"))


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(school="10"),
        lambda t: t.assign(school=10.0),
        lambda t: t.assign(school=" 10", gender=t["gender"] + " ", age=t["age"].astype(str)),
        lambda t: t.rename(columns=str.title),
        lambda t: pd.concat([t, t.assign(person="x", school="other")]),
        lambda t: pd.concat([t.assign(school=10.0), t.assign(person="x", school="other")]),
    ],
)
def test_a_known_school_is_recognised(fit, tmp_path, change):
    change(PUPIL).to_csv(tmp_path / "new.csv", index=False)
    for new in (change(PUPIL), tmp_path / "new.csv", responses(change(PUPIL))):
        pd.testing.assert_series_equal(fit.score(new).loc["p3"][:2], fit.persons().loc["p3"][:2], atol=1e-5)
    rows = [change(PUPIL)[:6], PUPIL]
    np.testing.assert_allclose(*(fit.predict(own.drop(columns=own.columns[0])) for own in rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(school="010"), "'010' for 10"),
        (lambda t: t.assign(gender=t["gender"].str.lower()), "'[fm]' for '[FM]'"),
        (lambda t: t.assign(item=t["item"].str.lower()), "'q1' for 'Q1'"),
        (lambda t: t.assign(item=t["item"].str.replace("Q", "Q_0")), "'Q_01' for 'Q1'"),
        (lambda t: t.rename(columns={"school": "schol"}), "'schol' for 'school'"),
        (lambda t: t.rename(columns={"school": "school_id"}), "'school_id' for 'school'"),
    ],
)
def test_a_near_miss_is_no_unseen_level(fit, change, message):
    for call in (fit.score, fit.predict):
        with pytest.raises(irt.DataError, match=message):
            call(change(PUPIL))


def test_other_calls_match_names_alike(fit):
    with pytest.raises(irt.DataError, match="'P3' for 'p3'"):
        fit.predict(PUPIL.assign(person="P3"))
    with pytest.raises(irt.DataError, match="'q1' for 'Q1'"):
        fit.items(["q1"])
    np.testing.assert_array_equal(fit.contrast("school", "10", 9.0), fit.contrast("school", 10, 9))
    numbered = TABLE.assign(person=TABLE["person"].str[1:].astype(int))
    data = responses(numbered, person_table=pd.DataFrame({"Person": map(str, range(60, 0, -1)), "x": range(60)}))
    assert data.drop(persons=["1"]).person_table["x"].tolist() == list(range(58, -1, -1))


def test_levels_that_differ_by_a_slip():
    spaced = TABLE.assign(gender=TABLE["gender"].mask(TABLE.index % 7 == 0, TABLE["gender"] + " "))
    pd.testing.assert_frame_equal(responses(spaced).person_table, responses(TABLE).person_table)
    with pytest.warns(irt.DataWarning, match="levels of gender 'f', 'F'|levels of gender 'F', 'f'"):
        irt.rasch(responses(TABLE.assign(gender=TABLE["gender"].mask(TABLE["person"] == "p1", "f"))), "gender")


def test_predicting_at_an_ability(fit):
    easiness = fit.idata.posterior["easiness"].sel(item="Q2").to_numpy().ravel()
    found = fit.predict(pd.DataFrame({"item": "Q2", "ability": [-1, 0.5]}))
    np.testing.assert_allclose(found["mean"], special.expit(easiness + np.array([[-1], [0.5]])).mean(axis=1))
    np.testing.assert_allclose(fit.predict(PUPIL[1:2].assign(Ability=0.5)), found[1:])
    with pytest.raises(irt.DataError, match="ability of rows 0 is blank"):
        fit.predict(pd.DataFrame({"item": ["Q2"], "ability": np.nan}))


def test_predicting_at_each_traits_ability():
    fit = stand_in_fit(irt.two_pl(responses(TABLE), "(0 + kind|person)"))
    rows = pd.DataFrame({"item": ["Q1", "Q2"]})
    by_trait = fit.predict(rows.assign(ability_a=-1.0, ability_b=2.0))
    pd.testing.assert_frame_equal(by_trait, fit.predict(rows.assign(ability=[-1.0, 2.0])))
    draws = fit.idata.posterior.sel(item="Q2")
    assert by_trait["mean"][1] == pytest.approx(special.expit(2 * draws["discrimination"] + draws["easiness"]).mean())


# Anchors


def test_our_own_csv_file_anchors_every_item(tmp_path):
    table = TABLE.replace({"item": {"Q1": "-a", "Q2": "+b", "Q3": "=c", "Q4": "@d", "Q5": "007"}})
    items = stand_in_fit(irt.two_pl(responses(table))).items()
    write_csv(items, tmp_path / "items.csv")
    (tmp_path / "a.toml").write_text('model = "two_pl"\nanchors = "items.csv"\n')
    from_spec = SpecFile.read(tmp_path / "a.toml").model(responses(table))
    for model in (from_spec, irt.two_pl(responses(table), anchors=pd.read_csv(tmp_path / "items.csv"))):
        np.testing.assert_allclose(model.simulate(0).parameters["easiness"], items["easiness"])


def test_anchors_in_other_spellings():
    given = pd.DataFrame({"Item": ["Q2"], "Difficulty ": 0.5, "Discrimination": 2.0})
    truth = irt.two_pl(responses(TABLE), anchors=given).simulate(0).parameters.sel(item="Q2")
    assert (truth["easiness"], truth["discrimination"]) == pytest.approx((-1, 2))
    given = pd.DataFrame({"threshold_1": -1, "threshold_2": 0.5, "threshold_3": 1, "discrimination": 2}, ["Q2"])
    truth = irt.graded(responses(rated(TABLE)), anchors=given).simulate(0).parameters.sel(item="Q2")
    np.testing.assert_allclose(truth["easiness"], [2, -1, -2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(difficulty=t["difficulty"] + 0.3 * (t.index == "i4")), "contradicts .* items i4:"),
        (lambda t: t[["easiness", "difficulty", "discrimination"]].assign(difficulty=t["easiness"]), "contradicts"),
        (lambda t: pd.DataFrame({"difficulty": 500 + 100 * t["difficulty"], "discrimination": 0.01}), "500/100"),
        (lambda t: pd.DataFrame({"difficulty": 50 + 10 * t["difficulty"], "discrimination": 1.0}), "500/100"),
        (lambda t: t[["easiness", "discrimination"]].rename(columns={"discrimination": "a1"}), "'a1' seems to hold"),
        (lambda t: t.rename({"i4": "I4"}), "'I4' for 'i4'"),
    ],
)
def test_anchors_that_would_mislead(two_pl_fit, change, message):
    with pytest.raises(irt.DataError, match=message):
        irt.two_pl(two_pl_fit.data, anchors=change(two_pl_fit.items()))


def test_a_weak_fits_own_table_does_not_contradict_itself():
    data = responses(long_table(15, 8, slopes=0.6))
    items = fitted(irt.two_pl(data, discrimination="0 + item")).items()
    assert len(irt.two_pl(data, anchors=items).design.predictors["easiness"].known) == 8


def test_one_candidate_against_a_bank():
    bank = pd.DataFrame({"difficulty": np.linspace(-1.5, 1.5, 6)}, PUPIL["item"])
    with pytest.warns(irt.DataWarning, match=r"Normal\(mu=0, sigma=3\)") as caught:
        fit = fitted(irt.rasch(responses(PUPIL), anchors=bank))
    assert "HalfNormal(sigma=1.5)" in str(caught[0].message)
    assert "HalfNormal(sigma=1.5)" in repr(fit)
    theta, sds = np.linspace(-15, 15, 601), 1.5 * special.ndtri(np.linspace(0.5, 1, 402)[1:-1])
    widths = np.hypot(3, sds)[:, None]
    logits = (2 * PUPIL["response"].to_numpy() - 1) * (theta[:, None] - bank["difficulty"].to_numpy())
    weights = (np.exp(-((theta / widths) ** 2) / 2) / widths).mean(axis=0) * special.expit(logits).prod(axis=1)
    assert fit.persons()["ability"].item() == pytest.approx(np.average(theta, weights=weights), abs=0.06)


# Values are not changed by their type


def design_matrix(table, formula):
    model = irt.rasch(responses(table), f"{formula} + (1|person)")
    (term,) = model.design.predictors["ability"]
    return term.encoding.labels, term.encoding.matrix(model.data.table("person")).toarray()


def test_integers_do_not_overflow():
    table = TABLE.assign(age=TABLE["age"].astype("int8"), income=(TABLE["age"] * 2000).astype("int32"))
    floats = table.astype({"age": float, "income": float})
    for formula in ("age + I(age**2)", "I(income^2)", "I(income^5)"):
        np.testing.assert_equal(design_matrix(table, formula), design_matrix(floats, formula))
    fit = stand_in_fit(irt.rasch(responses(table), "age + I(age**2) + (1|person)"))
    pd.testing.assert_frame_equal(fit.predict(table[["age", "item"]]), fit.predict(floats[["age", "item"]]))


@pytest.mark.parametrize("step", [1, -1])
def test_polars_and_parquet_types(tmp_path, step):
    table = TABLE.assign(age=[Decimal(f"{age:.1f}") for age in TABLE["age"]])[::step]
    frame = pl.from_pandas(table).with_columns(pl.col("gender", "item").cast(pl.Categorical))
    frame.write_parquet(tmp_path / "a.parquet")
    for data in (responses(frame), irt.read_responses(tmp_path / "a.parquet", response="response")):
        assert data.items.equals(responses(TABLE).items)
        pd.testing.assert_frame_equal(*(own.person_table[["gender", "age"]] for own in (data, responses(TABLE))))
    ordered = responses(frame.with_columns(pl.col("gender").cast(pl.String).cast(pl.Enum(["M", "F"]))))
    assert ordered.person_table["gender"].cat.categories.tolist() == ["M", "F"]


def test_a_spline_continues_beyond_the_fitted_range():
    fit = stand_in_fit(irt.rasch(responses(TABLE), "bs(age, df=4) + (1|person)"))
    oldest = TABLE["age"].max()
    rows = pd.DataFrame({"age": oldest + np.arange(-3, 2), "item": "Q1"})
    (term,) = fit.draws.design.predictors["ability"]
    # The last piece is one cubic, so its fourth differences vanish.
    np.testing.assert_allclose(np.diff(term.encoding.matrix(rows).toarray(), 4, axis=0), 0, atol=1e-12)
    assert np.isfinite(fit.score(PUPIL.assign(age=oldest + 1))).all(axis=None)


# Any persons, in any spelling and by any route, score as they did in the fit

NUMBERED = rated(TABLE).assign(person=TABLE["person"].str[1:].astype(int))
NUMBERED = NUMBERED.drop(NUMBERED.index[::11]).assign(response=lambda t: t["response"] + 1)
WIDE = widen(NUMBERED).join(NUMBERED.groupby("person")[["school", "gender"]].first()).reset_index()
ITEMS = sorted(set(TABLE["item"]))
KINDS = {
    "long ratings": (NUMBERED, {"response": "response", "reverse": ["Q2"]}, irt.graded),
    "wide key": (WIDE, {"person": "person", "items": ITEMS, "key": [1, 2, 3, 4, 3, 2], "omitted": ""}, irt.two_pl),
    "wide merged": (WIDE, {"person": "person", "items": ITEMS, "scores": {1: 0, 2: 1, 3: 1, 4: 2}}, irt.rating_scale),
}
SPELLINGS = [int, float, str, " {} ".format]


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_score_gives_what_persons_gave(kind, tmp_path):
    table, keywords, builder = KINDS[kind]
    read = irt.Responses.from_long if "response" in keywords else irt.Responses.from_wide
    fit = stand_in_fit(builder(read(table, **keywords), "gender + (1|school/person)"))
    loaded = irt.load(fit.save(tmp_path / "fit.nc"))
    structural = {name: value for name, value in keywords.items() if name in ("response", "person", "items", "omitted")}

    def as_file(rows, name):
        getattr(rows, "to_csv" if name.endswith("csv") else "to_excel")(tmp_path / name, index=False)
        return tmp_path / name

    routes = [
        lambda rows: rows,
        lambda rows: as_file(rows, "new.csv"),
        lambda rows: as_file(rows, "new.xlsx"),
        lambda rows: read(rows, **structural),
        lambda rows: read(rows, **keywords) if "reverse" not in keywords or "Q2" in set(rows["item"]) else rows,
    ]

    @settings(max_examples=30)
    @given(
        st.sets(st.integers(1, 60), min_size=1, max_size=25),
        st.sampled_from(SPELLINGS),
        st.sampled_from(SPELLINGS),
        st.sampled_from(routes),
        st.booleans(),
    )
    def check(persons, spell_person, spell_school, route, is_loaded):
        rows = table[table["person"].isin(persons)].sample(frac=1, random_state=0)
        rows = rows.assign(person=rows["person"].map(spell_person), school=rows["school"].map(spell_school))
        found = (loaded if is_loaded else fit).score(route(rows))
        expected = fit.persons().loc[found.index.astype(float).astype(int)]
        assert set(expected.index) == persons
        np.testing.assert_allclose(found[["ability", "ability_sd"]], expected[["ability", "ability_sd"]], atol=1e-5)

    check()


@pytest.mark.parametrize("header", ["school code", "school_name", "SchoolID"])
def test_a_longer_name_for_an_absent_group_is_refused(fit, header):
    with pytest.raises(irt.DataError, match=f"{header!r} for 'school'"):
        fit.score(PUPIL.rename(columns={"school": header}))


def test_a_dummy_in_other_codes_is_refused():
    table = TABLE.assign(girl=(TABLE["gender"] == "F").astype(int))
    fit = stand_in_fit(irt.rasch(responses(table), "girl + (1|person)"))
    with pytest.raises(irt.DataError, match=r"'girl' was 0 or 1 .* holds 2"):
        fit.score(table.assign(girl=table["girl"] + 1))
