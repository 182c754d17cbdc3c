import gzip

import pandas as pd
import pyreadstat
import pytest

import bayesirt as irt
from tests.helpers import assert_same_responses, long_table, responses, widen

COLUMNS = ["person", "item", "response", "age", "gender"]


@pytest.fixture
def table():
    return long_table(12, 4)[COLUMNS]


def read(path, **keywords):
    return irt.read_responses(path, response="response", columns=["age", "gender"], **keywords)


def assert_reads_as(path, table, **keywords):
    data = read(path, **keywords)
    assert_same_responses(data, responses(table))
    pd.testing.assert_frame_equal(
        data.person_table, responses(table).person_table, check_index_type=False, check_categorical=False
    )


SAVED_AS = {
    "clean": lambda t: t.to_csv(index=False),
    "bom and crlf": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "semicolons": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "semicolons and points": lambda t: t.to_csv(index=False, sep=";"),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "spaces": lambda t: t.to_csv(index=False).replace(",", " , "),
    "capitals": lambda t: t.rename(columns=str.upper).to_csv(index=False),
    "truth values": lambda t: t.assign(response=t["response"].map({0: "FALSE", 1: "TRUE"})).to_csv(index=False),
    "floats": lambda t: t.astype({"response": float}).to_csv(index=False),
    "empty rows and columns": lambda t: "\n" + t.to_csv(index=False).replace("\n", ",,\n,,,,,,\n"),
    "title": lambda t: "Reading test, spring\n\n" + t.to_csv(index=False),
    "padded title": lambda t: "Reading test;;;;\n" + t.to_csv(index=False, sep=";", decimal=","),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_as_people_save_it(table, tmp_path, form):
    (tmp_path / "a.csv").write_bytes(SAVED_AS[form](table).encode())
    assert_reads_as(tmp_path / "a.csv", table)


WRITERS = {
    "a.tsv.gz": lambda t, path: path.write_bytes(gzip.compress(t.to_csv(index=False, sep="\t").encode())),
    "a.xlsx": lambda t, path: t.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": lambda t, path: t.to_parquet(path),
    "a.dta": lambda t, path: t.to_stata(path, write_index=False),
    "a.sav": lambda t, path: pyreadstat.write_sav(t, path, variable_value_labels={"response": {0: "no", 1: "yes"}}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(table, tmp_path, name):
    WRITERS[name](table, tmp_path / name)
    assert_reads_as(tmp_path / name, table)


@pytest.mark.parametrize("blank", ["", "NA", "."])
def test_blanks_in_a_wide_file(table, tmp_path, blank):
    wide = widen(table[1:])
    wide.to_csv(tmp_path / "a.csv", na_rep=blank)
    assert_same_responses(irt.read_responses(tmp_path / "a.csv", person="person"), irt.Responses.from_wide(wide))


def test_ids_are_labels(tmp_path):
    (tmp_path / "a.csv").write_text("person,a,b\n007,1,0\n07,0,1\n7,1,1\nNA,0,0\n")
    assert irt.read_responses(tmp_path / "a.csv", person="person").persons.tolist() == [
        "007",
        "07",
        "7",
        "NA",
    ]


def test_a_stray_word_in_a_numeric_covariate_is_an_error(table, tmp_path):
    table.assign(age=table["age"].astype(str).mask(table["person"] == "p3", "unknown")).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(irt.DataError, match=r"'age' holds numbers, but also 'unknown'"):
        irt.rasch(read(tmp_path / "a.csv"), "age + (1|person)")


def test_another_encoding_must_be_named(table, tmp_path):
    table = table.replace({"gender": {"F": "féminin"}})
    table.to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    with pytest.raises(irt.DataError, match="encoding="):
        read(tmp_path / "a.csv")
    assert_reads_as(tmp_path / "a.csv", table, encoding="cp1252")


def test_an_ambiguous_decimal_mark_is_not_guessed(table, tmp_path):
    table.assign(age="1.234").to_csv(tmp_path / "a.csv", index=False, sep=";")
    with pytest.raises(irt.DataError, match=r"'age', 1\.234 could"):
        read(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv", decimal=".").person_table["age"].iloc[0] == 1.234


def test_several_sheets_need_a_choice(table, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        table[:8].to_excel(book, sheet_name="pilot", index=False)
        table.to_excel(book, sheet_name="main", index=False)
    with pytest.raises(irt.DataError, match=r"pilot, main.*sheet="):
        read(tmp_path / "a.xlsx")
    assert_reads_as(tmp_path / "a.xlsx", table, sheet="main")


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", b""), ("a.xlsx", b"text"), ("a.csv.gz", b"text"), ("none.csv", None)]
)
def test_unreadable_files(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(irt.DataError, match=name):
        read(tmp_path / name)


def test_errors_give_the_line_of_the_file(tmp_path):
    (tmp_path / "a.csv").write_text("Title\nperson,item,response\n1,a,1\n\n2,a,maybe\n")
    with pytest.raises(irt.DataError, match="row 5"):
        read(tmp_path / "a.csv")
