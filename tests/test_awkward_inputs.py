"""Small inputs of the kinds that have gone wrong in other IRT tools."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesirt as irt
from tests.helpers import assert_same_responses, fitted, long_table, responses, widen


@pytest.mark.parametrize(
    ("builder", "easiness"),
    [(irt.rasch, "0 + item"), (irt.rasch, "1 + (1|item)"), (irt.two_pl, "1 + (1|item)")],
)
def test_items_that_everyone_or_nobody_got_right(builder, easiness, tmp_path):
    data = irt.Responses.from_wide(widen(long_table(100, 8)).assign(all=1, none=0))
    with pytest.warns(irt.DataWarning, match="all, none"):
        fit = fitted(builder(data, easiness=easiness))
    items = fit.items()
    assert np.isfinite(items).all(axis=None)
    assert items["easiness_sd"][["all", "none"]].min() > 2 * items["easiness_sd"].median()
    if builder is irt.two_pl:
        assert "<img" in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(5))
def test_all_right_is_above_all_wrong(seed):
    answers = np.random.default_rng(seed).integers(2, size=(50, 10))
    answers[0], answers[1] = 1, 0
    ability = fitted(irt.two_pl(irt.Responses.from_wide(answers)), seed=seed).persons()["ability"]
    assert ability.idxmax() == 0
    assert ability.idxmin() == 1


def test_responses_coded_one_and_two(base):
    table = base.assign(response=base["response"] + 1)
    with pytest.raises(irt.DataError, match=r"holds 1, 2.*scores="):
        irt.rasch(responses(table))
    assert_same_responses(irt.rasch(responses(table, scores={1: 0, 2: 1})).data, responses(base))


@pytest.mark.parametrize(
    "dtype",
    [bool, float, "Int64", str, pd.CategoricalDtype([1, 0]), pd.CategoricalDtype([1, 0], ordered=True)],
)
def test_responses_of_any_type(base, dtype):
    assert_same_responses(responses(base.astype({"response": dtype})), responses(base))
    assert_same_responses(irt.Responses.from_wide(widen(base).astype(dtype)), responses(base))


def test_words_need_scores(base):
    table = base.assign(response=base["response"].map({0: "No", 1: "Yes"}))
    with pytest.raises(irt.DataError, match=r"'No', 'Yes'.*scores="):
        responses(table)
    assert_same_responses(responses(table, scores=["No", "Yes"]), responses(base))


def test_codes_for_no_response(base):
    base.loc[[0, 10, 20, 31, 41, 52], "response"] = [9, 9, 9, 9, 9, -99]
    with pytest.raises(irt.DataError, match=r"-99, 9, on items i1, i2, i3.*missing="):
        responses(base)
    assert responses(base, missing=[9, -99]).n_missing == 6


def test_a_reversed_item_is_named():
    wide = widen(long_table(500, 10))
    with pytest.warns(irt.DataWarning, match="Items i5 correlate negatively"):
        irt.two_pl(irt.Responses.from_wide(wide.assign(i5=1 - wide["i5"])))


def test_a_blank_row_and_a_blank_column():
    wide = widen(long_table(100, 10)).astype(float)
    wide.loc["p7"], wide["i4"] = np.nan, np.nan
    with pytest.warns(irt.DataWarning) as caught:
        data = irt.Responses.from_wide(wide)
    assert ["p7" in str(caught[0].message), "i4" in str(caught[1].message)] == [True, True]
    fit = fitted(irt.rasch(data))
    persons = fit.persons()
    assert persons.loc["p7", ["ability", "n_responses"]].tolist() == pytest.approx([0, 0], abs=1e-6)
    assert persons.loc["p7", "ability_sd"] == pytest.approx(
        np.sqrt((fit.idata.posterior["ability_person_sd"] ** 2).mean().item()), rel=1e-3
    )
    assert persons["ability"].drop("p7").corr(wide.sum(axis=1)) > 0.99
    assert fit.item_fit().loc["i4", "note"] == "no responses"
    pd.testing.assert_frame_equal(fit.score(data), persons)


def test_a_sparse_bank():
    table = long_table(200, 100).groupby("person").sample(10, random_state=0)
    table = table.drop(table.index[table["item"] == "i50"][1:])
    fit = fitted(irt.rasch(responses(table)))
    assert fit.diagnose().ok
    assert fit.items().loc["i50", "n_responses"] == 1


def test_booklets_with_nothing_in_common(base):
    with pytest.warns(irt.DataWarning, match="only the prior links"):
        irt.rasch(responses(base[(base["gender"] == "F") == (base["kind"] == "a")]))


def test_pupils_numbered_within_schools():
    table = long_table(schools=2).assign(pupil=lambda t: t.index // 20 + 1)[["school", "pupil", "item", "response"]]
    with pytest.raises(irt.DataError, match=r"person 1, item i1.*person=\['school'"):
        responses(table, person="pupil")
    data = responses(table, person=["school", "pupil"])
    assert (len(data.persons), data.persons[0], data.levels["school"]) == (100, "0:1", "person")


def test_two_raters(base):
    twice = pd.concat([base, base.assign(response=1 - base["response"])])
    with pytest.raises(irt.DataError, match="repeated=True"):
        responses(twice)
    assert np.bincount(responses(twice, repeated=True).score).tolist() == [1000, 1000]


def test_a_join_that_fails_on_the_ids_type(base):
    table = base.assign(person=base["person"].str[1:].str.zfill(3))
    with pytest.raises(irt.DataError, match=r"join with person_table failed.*'001'"):
        responses(table, person_table=pd.DataFrame({"person": range(1, 101), "income": 1}))


def test_a_shuffled_person_table_is_joined_by_id(base):
    people, rest = base.groupby("person", as_index=False)["age"].first(), base[["person", "item", "response"]]
    data = responses(rest.sample(frac=1, random_state=1), person_table=people.sample(frac=1, random_state=2))
    pd.testing.assert_series_equal(data.person_table["age"], responses(base).person_table["age"])
    people.loc[people["person"] == "p13", "age"] = np.nan
    with pytest.raises(irt.DataError, match=r"'age'.*persons p13"):
        irt.rasch(responses(rest, person_table=people), "age + (1|person)")


def test_tables_give_the_items_asked_for(two_pl_fit):
    pd.testing.assert_frame_equal(two_pl_fit.items(["i10", "i9"]), two_pl_fit.items().loc[["i10", "i9"]])


def test_draws_do_not_depend_on_the_hash_seed():
    code = (
        "import bayesirt as irt; from tests.helpers import *;"
        "fit = fitted(irt.rasch(responses(long_table(100, 10)), 'gender + age + (1|school/person)',"
        "'kind + (1|item)'));"
        "print(fit.idata.posterior['ability'].to_numpy().sum().hex())"
    )
    run = (
        subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}, stdout=subprocess.PIPE)
        for n in "12"
    )
    first, second = (process.communicate()[0] for process in run)
    assert b"0x" in first
    assert first == second


def test_unused_levels_make_no_phantoms(base):
    table = base.assign(
        item=pd.Categorical(base["item"], [*base["item"].unique(), "ghost"]),
        gender=pd.Categorical(base["gender"], ["X", "F", "M"]),
    )
    model = irt.rasch(responses(table), "gender + (1|person)", "0 + item")
    assert [variable.size for variable in model.design.coefficients] == [1, 10]


def test_two_items():
    with pytest.warns(irt.DataWarning, match="weakly identified"):
        fit = fitted(irt.two_pl(responses(long_table(200, 2))))
    for table in (fit.item_fit(), fit.person_fit(), fit.dependence()):
        assert (table.notna().all(axis=1) | (table["note"] != "")).all()
    assert fit.raw_scores()["observed"].sum() == 200
    assert 0 < fit.reliability()["reliability"].item() < 0.6


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("(1|school/person)", r"\(1\|school\).*one level"),
        ("age + (1|person)", "age .*constant"),
        ("gender + (1|person)", "gender .*constant"),
    ],
)
def test_terms_that_do_not_vary(base, formula, message):
    with pytest.raises(irt.ModelError, match=message):
        irt.rasch(responses(base.assign(school=1, age=0.1, gender="F")), formula)


@pytest.mark.parametrize("name", ["total", "id"])
def test_a_column_that_is_no_item(base, name):
    wide = widen(base).reset_index(drop=True)
    with pytest.raises(irt.DataError, match=f"'{name}'.*items="):
        irt.Responses.from_wide(wide.assign(**{name: wide.sum(axis=1) if name == "total" else wide.index}))
    assert "female" in repr(irt.Responses.from_wide(wide.assign(female=wide.index % 2)))


def test_numeric_codes_and_large_units(base):
    assert "school (numeric)" in repr(irt.rasch(responses(base), "school + (1|person)"))
    standard = (base["age"] - base["age"].mean()) / base["age"].std()
    small, large = (
        fitted(irt.rasch(responses(base.assign(income=x)), "income + (1|person)"))
        for x in (standard, 4e4 + 1e4 * standard)
    )
    assert large.diagnose().ok
    assert large.coefficients()["mean"][0] * 1e4 == pytest.approx(small.coefficients()["mean"][0], abs=0.01)
    assert large.idata.sample_stats["n_steps"].mean() < 1.3 * small.idata.sample_stats["n_steps"].mean()


def test_a_distractor_that_beats_the_key(reference_data):
    key = [1, 4, 5, 2, 3, 1, 2, 1, 3, 1, 2, 4, 2, 1, 5, 3, 4, 4, 1, 4, 3, 3, 4, 1, 3, 5, 1, 3, 1, 5, 4, 5]
    with pytest.warns(irt.DataWarning, match=r"on Item\.32 \(option 3\)\."):
        data = irt.read_responses(reference_data / "sat12_raw.csv", person="person", key=key)
    assert_same_responses(data, irt.read_responses(reference_data / "sat12.csv", person="person"))
    assert data.distractors().loc["Item.32", "item_rest"].idxmax() == 3
    assert "Item.32" not in data.drop(items="Item.32").items
