"""The command line and its spec files."""

import io
import subprocess
import sys

import pandas as pd
import pytest

import bayesirt as irt
from bayesirt.cli import main
from bayesirt.sampling.run import run
from tests.helpers import long_table


@pytest.fixture
def folder(tmp_path):
    table = long_table(100, 10).replace({"item": {"i1": "=cmd()"}}).rename(columns={"age": "Age"})
    table.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "spec.toml").write_text(
        'model = "rasch"\nability = "age + (1|person)"\n[data]\nresponse = "response"\n[fit]\nseed = 1\n'
    )
    return tmp_path


def test_the_command_line_fits_scores_and_reports(folder, capsys):
    out = folder / "out"
    assert main(["fit", str(folder / "spec.toml"), str(folder / "data.csv"), "-o", str(out), "--ci-prob", "0.9"]) == 0
    printed = capsys.readouterr().out
    assert "Coefficients (90% intervals)" in printed
    assert printed.endswith(f"Report: {out / 'report.html'}\n")
    items = pd.read_csv(out / "items.csv")
    assert (items["item"][0], items["ci_prob"][0]) == ("'=cmd()", 0.9)

    score = [
        "score",
        str(out / "fit.nc"),
        str(folder / "data.csv"),
        "-o",
        str(out / "scores.csv"),
        "--ci-prob",
        "0.9",
    ]
    subprocess.run([sys.executable, "-m", "bayesirt", *score], check=True, capture_output=True)
    pd.testing.assert_frame_equal(pd.read_csv(out / "scores.csv"), pd.read_csv(out / "persons.csv"))
    assert main(["report", str(out / "fit.nc"), "-o", str(out / "fit.nc")]) == 2
    assert "overwrite an input" in capsys.readouterr().err


def test_exit_codes_tell_bad_input_from_failed_diagnostics(folder, capsys):
    command = ["fit", str(folder / "spec.toml"), str(folder / "data.csv"), "-o", str(folder / "out")]
    text = (folder / "spec.toml").read_text()
    (folder / "spec.toml").write_text(text.replace("ability", "abilty"))
    assert main(command) == 2
    assert "Did you mean 'ability'" in capsys.readouterr().err
    (folder / "spec.toml").write_text(text + "draws = 20\n")
    assert main(command) == 3
    assert "Do not report" in (folder / "out" / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def command(folder, monkeypatch):
    """A short fit with a stand-in for its report."""
    monkeypatch.setattr("bayesirt.report.page.report", lambda *_: "report")
    (folder / "spec.toml").write_text((folder / "spec.toml").read_text() + "draws = 20\n")
    return ["fit", str(folder / "spec.toml"), str(folder / "data.csv"), "-o", str(folder / "out")]


def test_a_folder_describes_one_fit(folder, command, capsys):
    out = folder / "out"
    assert [main(command), main(command)] == [3, 3]
    (out / "classes.csv").write_text("of an earlier mixture")
    (out / "notes.txt").write_text("the user's")
    saved = (out / "fit.nc").read_bytes()
    assert main([*command, "--seed", "2"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    pd.read_csv(folder / "data.csv")[:-1].to_csv(folder / "data.csv", index=False)
    assert main(command) == 2
    assert (out / "fit.nc").read_bytes() == saved
    assert main([*command, "--overwrite"]) == 3
    assert len(irt.load(out / "fit.nc").data) == 999
    assert [(out / name).exists() for name in ("classes.csv", "notes.txt")] == [False, True]


def test_a_label_outside_the_terminals_encoding(folder, command, monkeypatch):
    (folder / "data.csv").write_text((folder / "data.csv").read_text().replace("i2", "ł"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(command) == 3
    assert b"\\u0142" in sys.stdout.buffer.getvalue()
    assert "ł" in (folder / "out" / "items.csv").read_text(encoding="utf-8")


def test_the_fit_is_saved_before_anything_else_can_fail(folder, command, monkeypatch):
    monkeypatch.setattr(irt.Fit, "persons", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(command)
    assert len(irt.load(folder / "out" / "fit.nc").items()) == 10


def test_a_fit_that_its_folder_cannot_take_is_saved_elsewhere(folder, command, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setattr("bayesirt.api.model.run", lambda *given: (folder / "out/fit.nc").mkdir() or run(*given))
    assert main(command) == 2
    (rescued,) = folder.glob("bayesirt-*/fit.nc")
    assert str(rescued) in capsys.readouterr().err
    assert len(irt.load(rescued).items()) == 10


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdout")
def test_scores_can_be_piped(folder, command):
    main(command)
    score = ["score", folder / "out/fit.nc", folder / "data.csv", "--spec", folder / "spec.toml", "-o", "/dev/stdout"]
    piped = subprocess.run([sys.executable, "-m", "bayesirt", *score], capture_output=True).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(piped)), pd.read_csv(folder / "out" / "persons.csv"))


@pytest.mark.parametrize(
    ("top", "data"),
    [
        *((line, "") for line in ("anchors = 3", "shared = 1", "ability = 1", "classes = 'two'", "spread = []")),
        *(("", line) for line in ("items = 5", "key = 1", "scores = 2", "person = 1.5", "missing = {a = 1}")),
    ],
)
def test_spec_values_of_the_wrong_type(folder, top, data, capsys):
    (folder / "spec.toml").write_text(f'model = "rasch"\n{top}\n[data]\nresponse = "response"\n{data}\n')
    assert main(["fit", str(folder / "spec.toml"), str(folder / "data.csv"), "-o", str(folder / "out")]) == 2
    assert (top or data).split()[0] in capsys.readouterr().err
