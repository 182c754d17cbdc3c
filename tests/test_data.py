import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesirt as irt
from tests.helpers import assert_same_responses, long_table, rated, responses, widen


def test_covariates_are_kept_at_the_level_where_they_vary(base):
    levels = responses(base).levels
    assert [levels[name] for name in ("age", "school", "kind", "position")] == [
        "person",
        "person",
        "item",
        "response",
    ]


def test_round_trip_keeps_every_row_and_value(base):
    back = responses(base.sample(frac=1, random_state=0)).to_frame()
    pd.testing.assert_frame_equal(back[base.columns].astype(base.dtypes), base)


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_row_order_column_order_and_form_do_not_matter(seed):
    table = long_table(20, 12, seed).sample(frac=0.9, random_state=seed)
    wide = widen(table).sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert_same_responses(responses(table), irt.Responses.from_wide(wide))
    assert_same_responses(responses(table), responses(table.sort_index().iloc[:, ::-1]))


def test_ids_are_in_natural_order_and_are_labels():
    table = pd.DataFrame({"person": ["7", "007", "NA", "07", "10"], "item": "a", "response": [0, 1, 1, 0, 1]})
    assert responses(table).persons.tolist() == ["007", "07", "7", "10", "NA"]


def test_missing_responses_are_counted(base):
    base.loc[[3, 50], "response"] = np.nan
    data = responses(base)
    assert (len(data), data.n_missing) == (998, 2)
    assert "2 missing" in repr(data)


def test_polars_frames(base):
    assert_same_responses(responses(pl.from_pandas(base)), responses(base))


def test_memory_follows_the_responses_not_the_matrix():
    rng = np.random.default_rng(0)
    person = np.arange(20_000).repeat(5)
    table = pd.DataFrame({"person": person, "item": (person * 3 + np.tile(np.arange(5), 20_000)) % 4000})
    table = table.assign(response=rng.integers(2, size=len(table)), school=person // 10)
    rasch = irt.rasch  # the first use imports PyMC
    tracemalloc.start()
    rasch(responses(table), "(1|school/person)", "0 + item")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70e6  # a persons-by-items matrix of single bytes would take 80 MB


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="item"), "no column 'item'"),
        (lambda t: t.assign(person=t["person"].mask(t.index == 7)), "'person' has no person id in rows 7"),
        (lambda t: t.assign(item=t["item"].mask(t.index == 8, " ")), "no item id in rows 8"),
        (
            lambda t: t.assign(response=t["response"].mask(t.index == 12, 0.5)),
            r"0.5.*row 12 \(person p2, item i3\)",
        ),
        (lambda t: t.assign(response=np.nan), "Every response is missing"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_bad_tables_name_the_fault(base, change, message):
    with pytest.raises(irt.DataError, match=message):
        responses(change(base))


def test_a_third_score_is_refused_by_binary_models(base):
    base.loc[12, "response"] = 2
    with pytest.raises(irt.DataError, match=r"'response' holds 0, 1, 2, on items i3; for example row 12"):
        irt.rasch(responses(base))


def test_key_omitted_and_missing():
    wide = pd.DataFrame({"b": ["A", "C", "-", "x"], "a": ["B", "B", "A", "D"]})
    data = irt.Responses.from_wide(wide, key=["A", ["B", "D"]], omitted="-", missing=["x"])
    assert widen(data.to_frame()).fillna(-1).to_numpy().tolist() == [[1, 1], [1, 0], [0, 0], [1, -1]]


def test_ratings_may_start_at_one_be_words_or_be_reversed(base):
    table = rated(base)
    words = np.array(["never", "seldom", "often", "always"])
    expected = responses(table)
    assert_same_responses(responses(table.assign(response=table["response"] + 1)), expected)
    assert_same_responses(responses(table.assign(response=words[table["response"]]), scores=list(words)), expected)
    ordered = responses(table.assign(response=pd.Categorical(words[table["response"]], words, ordered=True)))
    assert_same_responses(ordered, expected)
    assert ordered.scales[0].labels == tuple(words)
    flipped = table.assign(response=table["response"].where(table["item"] != "i2", 3 - table["response"]) + 1)
    assert_same_responses(responses(flipped, reverse=["i2"]), expected)


@pytest.mark.parametrize("code", [9, -99])
def test_a_stray_code_in_a_rating_points_to_missing(base, code):
    table = rated(base)
    table.loc[5, "response"] = code
    with pytest.raises(irt.DataError, match=f"{code}.*missing="):
        responses(table)


def test_an_unchosen_category_keeps_its_place(base):
    table = rated(base)
    table.loc[(table["item"] == "i4") & (table["response"] == 1), "response"] = 2
    with pytest.warns(irt.DataWarning, match="Nobody chose category 1 on i4"):
        model = irt.graded(responses(table))
    assert model.design.categories["i4"] == 4
    np.testing.assert_array_equal(model.data.score, table["response"])


def test_item_statistics_match_pandas(base):
    wide, table = widen(base), responses(base).item_statistics()
    assert table.loc["i3", "proportion"] == pytest.approx(wide["i3"].mean())
    assert table.loc["i3", "item_rest"] == pytest.approx(wide["i3"].corr(wide.drop(columns="i3").sum(axis=1)))


def test_summaries_escape_labels(base):
    data = responses(base.assign(item=base["item"].replace("i1", "<script>")))
    assert "&lt;script&gt;" in data._repr_html_()
    assert "<script>" not in data._repr_html_()
