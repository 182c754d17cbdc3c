"""Where a file's table lies: stated by keywords, told from the file, or refused with the keyword to give."""

import csv
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesirt as irt
from bayesirt.api.specfile import SpecFile
from tests.helpers import assert_same_responses, long_table, responses, stand_in_fit, widen

RIGHT = widen(long_table(30, 6))
OPTIONS = RIGHT.replace({1: "A", 0: "B"})
CLEAN = irt.Responses.from_wide(RIGHT)


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **keywords):
        (tmp_path / name).write_text(text)
        return irt.read_responses(tmp_path / name, **keywords)

    return read


def with_lines(table, at, *new):
    lines = table.to_csv().splitlines()
    return "\n".join([*lines[:at], *new, *lines[at:]]) + "\n"


@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_rs_write_table(read, sep):
    style = {"sep": sep, "index_label": False, "quoting": csv.QUOTE_NONNUMERIC}
    assert_same_responses(read(RIGHT.to_csv(**style)), CLEAN)
    assert_same_responses(read(RIGHT.reset_index().to_csv(**style), person="person"), CLEAN)
    long = long_table(30, 6)[["person", "item", "response"]]
    assert_same_responses(read(long.to_csv(**style), response="response"), CLEAN)


def test_rows_that_end_with_a_separator_have_no_row_names(read):
    header, rest = RIGHT.to_csv().split("\n", 1)
    assert_same_responses(read(header + "\n" + rest.replace("\n", ",\n"), person="person"), CLEAN)


@pytest.mark.parametrize("at", [1, 12, 31])
@pytest.mark.parametrize(("line", "word"), [("x,1,0,1,1,0,1,1", "more"), ("x,1,0,1,1,0", "fewer")])
def test_a_line_with_a_field_too_many_or_too_few(read, at, line, word):
    with pytest.raises(irt.DataError, match=f"Line {at + 1} .* {word} fields"):
        read(with_lines(RIGHT, at, line), person="person")


def test_short_lines_may_be_filled(read):
    assert read(with_lines(RIGHT, 5, "x,1,0,1,1"), person="person", fill=True).n_missing == 2


@pytest.mark.parametrize("cut", [2, 3, 6])
def test_a_file_cut_off_in_its_last_row(read, cut):
    with pytest.raises(irt.DataError, match=r"Line 31 .*cut off"):
        read(RIGHT.to_csv()[:-cut], person="person")


@pytest.mark.parametrize("table", [RIGHT, RIGHT.iloc[:, :2], OPTIONS, RIGHT.reset_index()])
def test_a_file_without_a_header_is_not_taken_to_have_one(read, table):
    with pytest.raises(irt.DataError, match=r"no header.*header=None"):
        read(table.to_csv(header=False, index=False))


def test_reading_without_a_header(read, tmp_path):
    matrix = read(RIGHT.to_csv(header=False, index=False), header=None)
    assert_same_responses(matrix, irt.Responses.from_wide(RIGHT.to_numpy()))
    assert_same_responses(read(RIGHT.to_csv(header=False), names=["id", *RIGHT], person="id"), CLEAN)
    fit = stand_in_fit(irt.rasch(read(RIGHT.to_csv(header=False), header=False, person=0)))
    pd.testing.assert_frame_equal(fit.score(tmp_path / "a.csv"), fit.persons())


def test_item_numbers_are_a_header(read):
    assert len(read(RIGHT.set_axis(range(1, 7), axis=1).to_csv(index=False)).persons) == 30


QUALTRICS = ["Response ID," + ",".join(f"Question {n}?" for n in range(6)), ",".join(f"{{Id:Q{n}}}" for n in range(7))]
STRAYS = {
    "qualtrics": (1, QUALTRICS, {"skiprows": [1, 2]}),
    "key": (1, ["Key,1,1,1,1,1,1"], {"skiprows": [1]}),
    "moodle": (31, ["Overall average,0.21,0.35,0.4,0.52,0.66,0.8"], {"skipfooter": 1}),
    "totals": (31, ["Alle,11,12,14,18,21,25"], {"skipfooter": 1}),
    "small totals": (31, ["Total,1,2,1,0,1,2"], {"skipfooter": 1}),
}


@pytest.mark.parametrize("name", STRAYS)
@pytest.mark.parametrize(("table", "key"), [(RIGHT, None), (OPTIONS, "AAAAAA")])
def test_rows_of_labels_or_totals(read, tmp_path, name, table, key):
    at, lines, keywords = STRAYS[name]
    ((keyword, value),) = keywords.items()
    with pytest.raises(irt.DataError, match=f"{keyword}={value}".replace("[", r"\[")):
        read(with_lines(table, at, *lines), person="person", key=key)
    fit = stand_in_fit(irt.rasch(read(with_lines(table, at, *lines), person="person", key=key, **keywords)))
    assert_same_responses(fit.data, CLEAN)
    # The next export has the same rows, or none, and neither loses a person.
    table.to_csv(tmp_path / "plain.csv")
    for new in ("a.csv", "plain.csv"):
        pd.testing.assert_frame_equal(fit.score(tmp_path / new), fit.persons())


def test_a_person_called_total(read):
    assert "Total" in read(with_lines(RIGHT, 31, "Total,1,0,1,0,1,1"), person="person", skipfooter=0).persons


def test_the_frame_in_a_workbook_and_a_spec(tmp_path):
    rows = [["Spring", *"abcdef"], ["person", *RIGHT], *RIGHT.reset_index().to_numpy().tolist(), ["Total", *[9] * 6]]
    pd.DataFrame(rows).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    data = '[data]\npath = "a.xlsx"\nperson = "person"\nheader = 1\nskipfooter = 1\n'
    (tmp_path / "a.toml").write_text(f'model = "rasch"\n{data}')
    assert_same_responses(SpecFile.read(tmp_path / "a.toml").responses(), CLEAN)


def test_a_row_of_empty_cells_shifts_no_number(read):
    lines = RIGHT.to_csv(index=False).splitlines()
    with pytest.warns(irt.DataWarning, match="No responses for persons 4"):
        data = read("\n".join([*lines[:5], ",,,,,", *lines[6:], ",,,,,", ""]))
    pd.testing.assert_frame_equal(widen(data.to_frame()), RIGHT.reset_index(drop=True).drop(4), check_names=False)
    assert len(read("\n".join([*lines[:5], "", *lines[5:], ""])).persons) == 30


STRINGS = OPTIONS.mask(np.eye(30, 6, dtype=bool), " ").sum(axis=1).set_axis([f"{n:04}" for n in range(30)])
BLANKED = irt.Responses.from_wide(RIGHT.mask(np.eye(30, 6, dtype=bool)).set_axis(STRINGS.index))


@pytest.mark.parametrize("blank", [" ", "."])
def test_answers_at_fixed_positions(read, tmp_path, blank):
    text = "".join(f"{person} {answers.replace(' ', blank)}\n" for person, answers in STRINGS.items())
    with pytest.raises(irt.DataError, match="positions="):
        read(text, "a.dat", key="AAAAAA")
    keywords = {"positions": {"id": [1, 4], "answers": [6, 11]}, "person": "id", "key": "AAAAAA"}
    fit = stand_in_fit(irt.rasch(read(text, "a.dat", **keywords)))
    assert_same_responses(fit.data, BLANKED)
    pd.testing.assert_frame_equal(irt.load(fit.save(tmp_path / "fit.nc")).score(tmp_path / "a.dat"), fit.persons())
    for line, word in (("0099 ABABABA", "more"), ("0099 ABAB", "fewer")):
        with pytest.raises(irt.DataError, match=f"Line 31 .*{word} characters"):
            read(f"{text}{line}\n", "a.dat", **keywords)


def test_answers_in_one_column(read):
    text = STRINGS.rename_axis("id").rename("marks").to_csv()
    with pytest.raises(irt.DataError, match="answers="):
        read(text, person="id", key="AAAAAA")
    assert_same_responses(read(text, person="id", answers="marks", key="AAAAAA"), BLANKED)
    assert read(text, person="id", answers="marks", key="AAAAAA", items=[*"uvwxyz"]).items[0] == "u"
    with pytest.raises(irt.DataError, match="5 answers in line 32"):
        read(text + "0099,ABABA\n", person="id", answers="marks", key="AAAAAA")


def test_json_lines(read):
    long = long_table(30, 6)[["person", "item", "response", "age"]]
    nested = long.assign(response=long["response"] == 1, notes=[{"tags": [1]}] * len(long))
    data = read(nested.to_json(orient="records", lines=True), "a.jsonl", response="response")
    assert_same_responses(data, responses(long))
    assert data.levels["age"] == "person"
    py_irt = (json.dumps({"subject_id": person, "responses": row.to_dict()}) for person, row in RIGHT.iterrows())
    assert_same_responses(read("\n".join(py_irt), "a.jsonlines"), CLEAN)
    with pytest.raises(irt.DataError, match=r"Line 2 .* not JSON"):
        read('{"a": 1}\n{"a": \n', "a.jsonl")


def test_an_spss_files_metadata_is_not_copied_for_each_column(tmp_path, monkeypatch):
    """Pandas copies a frame's `attrs` at every step, which takes time with the square of the columns."""
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(20, 50))).add_prefix("q")
    pyreadstat.write_sav(table, tmp_path / "a.sav")
    frame, copies = pd.read_spss(tmp_path / "a.sav"), []
    monkeypatch.setattr("pandas.core.generic.deepcopy", lambda attrs: copies.append(attrs) or attrs)
    assert_same_responses(irt.read_responses(tmp_path / "a.sav"), irt.Responses.from_wide(frame))
    assert len(copies) < 5
    assert frame["q1"].attrs
    assert copies


@pytest.mark.parametrize(
    "keywords",
    [{"header": "first"}, {"skiprows": -1}, {"skipfooter": "two"}, {"positions": [1, 4]}, {"sep": ";;"}, {"typo": 1}],
)
def test_frame_keywords_of_the_wrong_kind(read, keywords):
    with pytest.raises(irt.DataError, match=next(iter(keywords))):
        read(RIGHT.to_csv(), person="person", **keywords)


def test_stray_quotes_swallow_no_rows(read):
    notes = np.where(np.arange(30) == 3, '"tall', np.where(np.arange(30) == 9, '6 ft 2"', "none"))
    text = RIGHT.assign(note=notes).to_csv(quoting=csv.QUOTE_NONE, quotechar=None)
    with pytest.raises(irt.DataError, match="quotation mark in line 5"):
        read(text, person="person", items=list(RIGHT))
    quoted = RIGHT.assign(note="one,\ntwo").to_csv()
    assert_same_responses(read(quoted, person="person", items=list(RIGHT)), CLEAN)


def test_a_file_with_a_header_is_scored_by_a_fit_of_one_without(read, tmp_path):
    shuffled = RIGHT[list(RIGHT)[::-1]]
    fit = stand_in_fit(irt.rasch(read(RIGHT.to_csv(header=False), names=["person", *RIGHT], person="person")))
    for text in (shuffled.to_csv(), RIGHT.to_csv(header=False)):
        (tmp_path / "new.csv").write_text(text)
        pd.testing.assert_frame_equal(fit.score(tmp_path / "new.csv"), fit.persons())


def test_scoring_says_what_it_makes_of_a_file_unlike_the_fitted_one(read, tmp_path):
    fit = stand_in_fit(irt.rasch(read(RIGHT.to_csv() + "pilot,1,1,1,1,1,0\n", person="person", skipfooter=1)))
    with pytest.warns(irt.DataWarning, match="rows that were skipped"):
        assert "pilot" in fit.score(tmp_path / "a.csv").index
    fit = stand_in_fit(irt.rasch(read(RIGHT.to_csv(), person="person")))
    with pytest.warns(irt.DataWarning, match="numbered from 0"):
        fit.score(RIGHT.reset_index(drop=True))
    RIGHT.rename_axis(None).to_csv(tmp_path / "new.csv")
    pd.testing.assert_frame_equal(fit.score(tmp_path / "new.csv"), fit.persons())
    np.testing.assert_allclose(fit.score(RIGHT.loc["p3"].to_dict())["ability"], fit.persons().loc["p3", "ability"])
