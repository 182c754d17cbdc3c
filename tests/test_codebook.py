"""What codes mean: settled from the keywords, else from anchors or a fit, and only else from the answers."""

import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesirt as irt
from tests.helpers import assert_same_responses, long_table, rated, responses, stand_in_fit, widen

RATINGS = widen(rated(long_table(200, 6), cuts=(-2, -0.7, 0.7, 2)))  # 0 to 4
RIGHT = widen(long_table(60, 6))
KEY = dict(zip(RIGHT, "ABCDAB", strict=True))
OPTIONS = pd.DataFrame(
    {item: np.where(RIGHT[item], KEY[item], np.resize([*"ABCD".replace(KEY[item], "")], 60)) for item in RIGHT},
    RIGHT.index,
)
WORDS = ["never", "seldom", "sometimes", "often", "always"]

wide = irt.Responses.from_wide


def scores_of(data):
    return widen(data.to_frame()).rename_axis(index=None)


def assert_scores(data, expected):
    found = scores_of(data)
    pd.testing.assert_frame_equal(found, expected.loc[found.index, found.columns], check_dtype=False, check_names=False)


@pytest.fixture(scope="module")
def keyed_fit():
    return stand_in_fit(irt.rasch(wide(OPTIONS, key=KEY)))


# A scale is not guessed from who happened to answer


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
@pytest.mark.parametrize(
    ("recode", "keywords"),
    [
        (lambda t: t, {}),
        (lambda t: t + 1, {}),
        (lambda t: (t + 1).assign(i2=5 - t["i2"]), {"reverse": ["i2"]}),
        (lambda t: t.map(WORDS.__getitem__), {"scores": WORDS}),
        (lambda t: t.assign(i2=4 - t["i2"]).map(WORDS.__getitem__), {"scores": WORDS, "reverse": ["i2"]}),
    ],
)
def test_anchored_scores_do_not_depend_on_which_categories_the_others_used(recode, keywords):
    anchors = stand_in_fit(irt.partial_credit(wide(recode(RATINGS), **keywords))).items()

    @settings(max_examples=12)
    @given(st.sets(st.integers(0, 4), min_size=1), st.sampled_from([1, 3, 30]), st.booleans())
    def check(used, n_persons, repeats_reverse):
        scores = np.random.default_rng(0).choice(sorted(used), (n_persons, 6))
        scores = pd.DataFrame(scores, RATINGS.index[:n_persons], RATINGS.columns)
        own = {name: value for name, value in keywords.items() if repeats_reverse or name != "reverse"}
        model = irt.partial_credit(wide(recode(scores), items=RATINGS.columns, **own), anchors=anchors)
        assert_scores(model.data, scores)
        assert (model.design.categories == 5).all()

    check()


def test_new_items_beside_anchors_start_where_they_do():
    anchors = stand_in_fit(irt.graded(wide(RATINGS))).items(["i1", "i2"])
    high = RATINGS.clip(lower=1)
    with pytest.warns(irt.DataWarning, match="Nobody chose category 0 on i3"):
        assert_scores(irt.graded(wide(high), anchors=anchors).data, high)
    with pytest.raises(irt.DataError, match=r"no score: 5, on items i1.*anchors' categories"):
        irt.graded(wide(RATINGS + 1), anchors=anchors)


def test_anchors_without_labels_need_a_scale_where_the_answers_leave_it_open():
    anchors = pd.DataFrame([[2.0, 1, -1, -2]] * 6, RATINGS.columns).rename(columns=lambda k: f"easiness_{k + 1}")
    middle = RATINGS.clip(1, 4)
    with pytest.raises(irt.DataError, match=r"fit both 0 to 4 and 1 to 5.*scores="):
        irt.graded(wide(middle), anchors=anchors)
    assert_scores(irt.graded(wide(middle, scores=range(5)), anchors=anchors).data, middle)
    assert_scores(irt.graded(wide(middle + 1), anchors=anchors).data, middle)


@pytest.mark.parametrize(("reverse", "kept"), [(None, (0, 1)), (["i1"], (3, 4))])
def test_an_extreme_item_shares_the_rating_scale(reverse, kept):
    scores = RATINGS.assign(i1=RATINGS["i1"].clip(*kept))
    with pytest.warns(irt.DataWarning, match="Nobody chose"):
        model = irt.rating_scale(wide(scores.assign(i1=4 - scores["i1"]) if reverse else scores, reverse=reverse))
    assert model.design.categories["i1"] == 5
    assert_scores(model.data, scores)


def test_merged_codes_score_alike_by_every_route():
    merging, table = {1: 0, 2: 1, 3: 1, 4: 1}, RATINGS.clip(upper=3) + 1
    fit = stand_in_fit(irt.rasch(wide(table, scores=merging)))
    assert fit.data.scales[0].labels == (1, "2 or 3 or 4")
    for new in (table, wide(table), wide(table, scores=merging), fit.data, wide(1 * (table > 1))):
        pd.testing.assert_frame_equal(fit.score(new), fit.persons())


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
@pytest.mark.parametrize(("table", "stray"), [(RIGHT, 2), (RATINGS + 1, 0)])
def test_dropped_persons_leave_no_trace_in_the_scale(table, stray):
    spoilt = table.copy()
    spoilt.loc["p7", "i3"] = stray
    dropped, clean = wide(spoilt).drop(persons="p7"), wide(table.drop("p7"))
    assert_same_responses(dropped, clean)
    assert dropped.scales == clean.scales


def test_codes_beyond_a_gap_point_to_missing():
    table = RATINGS + 1
    table.iloc[:6, 0] = [7, 8, 9, 7, 8, 9]
    with pytest.raises(irt.DataError, match=r"7, 8, 9, on items i1.*missing="):
        wide(table)
    assert wide(table, missing=[7, 8, 9]).n_missing == 6
    # So few answers could be on a longer scale that anchors will state, so it is the model that refuses.
    with pytest.raises(irt.DataError, match=r"7, 8, 9, on items i1.*missing="):
        irt.graded(wide(table[:12], items=table.columns))


def test_a_few_zeros_below_a_scale_point_to_missing():
    table = RATINGS + 1
    table.iloc[:5, 2] = 0
    with pytest.warns(irt.DataWarning, match=r"Only 5 .*missing=\[0\]"):
        wide(table)
    with warnings.catch_warnings(action="error"):
        wide(RATINGS), wide(table, missing=0), wide(table, scores=range(6))


def test_each_ordered_column_has_its_own_order():
    table = RATINGS.map(WORDS.__getitem__).astype(pd.CategoricalDtype(WORDS, ordered=True))
    table["i2"] = table["i2"].cat.reorder_categories(WORDS[::-1])
    assert_scores(wide(table), RATINGS.assign(i2=4 - RATINGS["i2"]))


# A code that the rules do not know gets no meaning


def test_letter_case_does_not_matter(keyed_fit):
    typed = OPTIONS.copy()
    typed[::3] = typed[::3].map(str.lower)
    data = wide(typed, key=KEY)
    assert_scores(data, RIGHT)
    pd.testing.assert_frame_equal(data.distractors(), wide(OPTIONS, key=KEY).distractors())
    assert_scores(wide(OPTIONS, key="abcdab"), RIGHT)
    pd.testing.assert_frame_equal(keyed_fit.score(typed), keyed_fit.persons())
    assert_scores(wide(RIGHT.replace({0: "NO", 1: "yes"}), scores=["No", "Yes"]), RIGHT)


@pytest.mark.parametrize("key", ["AAAAAA", "AaAaAa"])
def test_options_that_differ_only_in_case(key):
    table = pd.DataFrame({i: np.where(RIGHT[i], k, k.swapcase()) for i, k in zip(RIGHT, key, strict=True)}, RIGHT.index)
    with pytest.warns(irt.DataWarning, match="differ only in letter case"):
        assert_scores(wide(table, key=key), RIGHT)


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        (lambda t: t.replace(dict(zip("ABCD", range(1, 5), strict=True))), "1, 2, 3, 4"),
        (lambda t: RIGHT, "0, 1"),
        (lambda t: t.assign(i4=t["i4"].mask(t.index == "p9", "77")), "77"),
    ],
)
def test_a_keyed_fit_refuses_other_codes(keyed_fit, tmp_path, change, codes):
    change(OPTIONS).to_csv(tmp_path / "new.csv", index=False)
    for new in (change(OPTIONS), tmp_path / "new.csv"):
        with pytest.raises(irt.DataError, match=f"no score: {codes},"):
            keyed_fit.score(new)


def test_new_data_may_bring_its_own_key(keyed_fit):
    numbers = dict(zip("ABCD", range(1, 5), strict=True))
    new = wide(OPTIONS.replace(numbers), key={item: numbers[right] for item, right in KEY.items()})
    pd.testing.assert_frame_equal(keyed_fit.score(new), keyed_fit.persons())


def test_a_key_in_other_codes_is_refused():
    for table, key in ((OPTIONS, [1, 2, 3, 4, 1, 2]), (RIGHT, "ABCDAB"), (RIGHT, [1, 2, 3, 4, 1, 2])):
        with pytest.raises(irt.DataError, match="wrong for everyone"):
            wide(table, key=key)
    with pytest.warns(irt.DataWarning, match=r"'\*' are unlike any in the key"):
        wide(OPTIONS.assign(i4=OPTIONS["i4"].mask(OPTIONS.index == "p9", "*")), key=KEY)


def test_a_key_for_some_items_and_scores_for_the_others():
    table = OPTIONS.assign(essay=RATINGS["i1"])
    assert_scores(wide(table, key=KEY, scores={"essay": range(5)}), RIGHT.assign(essay=RATINGS["i1"]))


SKIPPED = pd.DataFrame(np.random.default_rng(1).random(RIGHT.shape) < 0.2, RIGHT.index, RIGHT.columns)


@pytest.mark.parametrize(("cell", "code"), [(".", "."), ("NA", "NA"), ("", ""), ("", np.nan), ("NA", np.nan)])
def test_omitted_sees_a_cell_before_any_default(tmp_path, cell, code):
    table, expected = RIGHT.astype(object).mask(SKIPPED, cell), RIGHT.mask(SKIPPED, 0)
    table.to_csv(tmp_path / "wide.csv")
    table.to_excel(tmp_path / "wide.xlsx")
    table.reset_index().melt("person", var_name="item").to_csv(tmp_path / "long.csv", index=False)
    frame = table if cell else RIGHT.mask(SKIPPED)
    assert_scores(wide(frame, omitted=[code]), expected)
    assert_scores(irt.read_responses(tmp_path / "long.csv", response="value", omitted=[code]), expected)
    for name in ("wide.csv", "wide.xlsx"):
        data = irt.read_responses(tmp_path / name, person="person", omitted=[code])
        assert_scores(data, expected)
    fit = stand_in_fit(irt.rasch(data))
    pd.testing.assert_frame_equal(fit.score(tmp_path / "wide.csv"), fit.persons())
    with pytest.raises(irt.DataError, match="read with them as missing"):
        fit.score(wide(frame))


def test_one_kind_of_blank_may_be_omitted_and_another_missing(tmp_path):
    (tmp_path / "a.csv").write_text("id,a,b\n1,NA,1\n2,,0\n3,1,\n")
    assert scores_of(irt.read_responses(tmp_path / "a.csv", person="id", omitted=""))["a"].dropna().tolist() == [0, 1]
    with pytest.raises(irt.DataError, match=r"some are NaN.*float\('nan'\)"):
        wide(pd.read_csv(tmp_path / "a.csv"), person="id", omitted="NA")


def test_a_key_may_look_like_a_blank(tmp_path):
    OPTIONS.replace("A", "null").to_csv(tmp_path / "a.csv")
    key = {item: right.replace("A", "null") for item, right in KEY.items()}
    data = irt.read_responses(tmp_path / "a.csv", person="person", key=key)
    assert_scores(data, RIGHT)


def test_the_missing_codes_of_spss_and_stata(tmp_path):
    table = RIGHT.mask(SKIPPED, 9).assign(age=[9, *range(59)]).reset_index()
    pyreadstat.write_sav(table, tmp_path / "a.sav", missing_ranges={name: [9] for name in [*RIGHT, "age"]})
    table[RIGHT.columns] = table[RIGHT.columns].astype(object).replace(9, "o")
    pyreadstat.write_dta(table, tmp_path / "a.dta", missing_user_values={name: ["o"] for name in RIGHT})
    for name, code in (("a.sav", 9), ("a.dta", ".o")):
        keywords = {"person": "person", "items": RIGHT.columns}
        assert_scores(irt.read_responses(tmp_path / name, **keywords, omitted=[code]), RIGHT.mask(SKIPPED, 0))
        assert_scores(irt.read_responses(tmp_path / name, **keywords), RIGHT.mask(SKIPPED))
    assert irt.read_responses(tmp_path / "a.sav", **keywords, omitted=[9]).person_table["age"].isna().sum() == 2


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!"])
@pytest.mark.parametrize(("table", "key"), [(RIGHT, None), (OPTIONS, KEY)])
def test_spreadsheet_errors_are_no_responses(tmp_path, error, table, key):
    table.to_excel(tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    book.active["C5"] = error
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(irt.DataError, match=f"no score: '{error}'.*row 5"):
        irt.read_responses(tmp_path / "a.xlsx", person="person", key=key)
    assert irt.read_responses(tmp_path / "a.xlsx", person="person", key=key, missing=error).n_missing == 1


def test_scoring_a_blank_sheet_names_the_person(keyed_fit):
    with pytest.warns(irt.DataWarning, match="No responses for persons p4"):
        keyed_fit.score(OPTIONS.mask(np.broadcast_to((OPTIONS.index == "p4")[:, None], OPTIONS.shape)))


@pytest.mark.parametrize("sep", [",", ";"])
def test_moodles_grades(tmp_path, sep):
    RIGHT.replace({0: "0,00", 1: "1,00"}).mask(SKIPPED, "-").to_csv(tmp_path / "a.csv", sep=sep)
    data = irt.read_responses(tmp_path / "a.csv", person="person", decimal=",", missing=["-"])
    assert_scores(data, RIGHT.mask(SKIPPED))


# Advice leads the right way


def test_half_the_items_reversed():
    table = widen(rated(long_table(300, 6, slopes=1.5)))
    with pytest.warns(irt.DataWarning, match=r"two sets.*(i1, i3, i5; and i2, i4, i6|i2, i4, i6; and i1, i3, i5)"):
        irt.graded(wide(table.assign(**{item: 3 - table[item] for item in ("i1", "i3", "i5")})))


@pytest.mark.parametrize("column", ["rater", "who"])
def test_raters_are_not_taken_for_schools(column):
    table = long_table(40, 5)
    ratings = pd.concat(rated(table, seed).assign(**{column: seed}) for seed in range(5))
    with pytest.raises(irt.DataError, match=rf"\)\. If the same person.*repeated=True.*\(1\|{column}\)"):
        responses(ratings)


@pytest.mark.parametrize(
    "keywords", [{"key": 1}, {"scores": 2}, {"items": 5}, {"reverse": 3}, {"scores": {0, 1}}, {"person_table": 3}]
)
def test_keywords_of_the_wrong_type(keywords):
    with pytest.raises(irt.DataError):
        wide(RIGHT, **keywords)


AS_ASKED = (RATINGS + 1).assign(i2=5 - RATINGS["i2"])  # 1 to 5, and i2 is worded the other way


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
@pytest.mark.parametrize("fitted_with", [{"reverse": ["i2"]}, {"scores": {"i2": [5, 4, 3, 2, 1]}}])
def test_an_item_is_reversed_once(fitted_with):
    fit = stand_in_fit(irt.graded(wide(AS_ASKED, **fitted_with)))
    ways = [wide(AS_ASKED), wide(AS_ASKED, reverse=["i2"]), wide(RATINGS + 1, scores=range(1, 6), reverse=[])]
    ways += [wide(RATINGS + 1, reverse=[])] * ("reverse" in fitted_with)
    for new in ways:
        pd.testing.assert_frame_equal(fit.score(new), fit.persons())
        assert_scores(irt.graded(new, anchors=fit.items()).data, RATINGS)


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
def test_a_reversal_in_doubt_is_asked_for():
    fit = stand_in_fit(irt.graded(wide(AS_ASKED, reverse=["i2"])))
    with pytest.raises(irt.DataError, match="i2 is reversed in the fit, but reverse= lists only others"):
        fit.score(wide(AS_ASKED, reverse=["i3"]))
    in_words = (AS_ASKED - 1).map(WORDS.__getitem__)
    with pytest.raises(irt.DataError, match="i2 is reversed in the fit, and has other codes"):
        fit.score(wide(in_words, scores=WORDS))
    pd.testing.assert_frame_equal(fit.score(wide(in_words, scores=WORDS, reverse=["i2"])), fit.persons())


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
def test_a_key_does_not_inherit_a_reversal():
    fit = stand_in_fit(irt.rasch(wide(RIGHT.assign(i2=1 - RIGHT["i2"]), reverse=["i2"])))
    pd.testing.assert_frame_equal(fit.score(wide(OPTIONS, key=KEY)), fit.persons())


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
def test_anchors_with_merged_categories_keep_their_direction():
    merged = {1: 0, 2: 1, 3: 1, 4: 2, 5: 3}
    first = wide(AS_ASKED, scores=merged, reverse=["i2"])
    bank = stand_in_fit(irt.graded(first)).items()
    for new in (wide(AS_ASKED), wide(AS_ASKED, scores=merged)):
        assert_same_responses(irt.graded(new, anchors=bank).data, first)


@pytest.mark.parametrize("keywords", [{"missing": {"i1": [9]}}, {"omitted": [[8, 9]]}, {"reverse": {"i1": False}}])
def test_codes_by_item_are_refused_where_one_list_is_meant(keywords):
    with pytest.raises(irt.DataError, match="takes one list"):
        wide(RATINGS, **keywords)
