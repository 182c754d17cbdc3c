"""Figures, reports, saved fits and the command line."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesirt as irt
from bayesirt.cli import main
from tests.helpers import fitted, long_table, responses

HOSTILE = ["<script>document.title='run'</script>", r"$\nonsense{$", "=1+1", "größe/长度", "_under", "007"]
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def odd_fit():
    """Labels that are markup, mathematics, formulas and numbers, and covariates of awkward types."""
    table = long_table(100, 10)
    table["item"] = table["item"].replace(dict(zip(["i1", "i2", "i3", "i4", "i5", "i6"], HOSTILE, strict=True)))
    table["person"] = table["person"].str[1:].str.zfill(5) + "-secret"
    table["a/b"] = pd.cut(table["age"], 3)
    table["school"] = table["school"].astype("Int64")
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["position"], "D")
    return fitted(irt.rasch(responses(table), "`a/b` + (1|school/person)"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_report_of_every_kind_of_fit(any_fit, tmp_path):
    page = any_fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.index("The fit converged") < page.index("<h2>Data") < page.index("<h2>Model") < page.index("<h2>Checks")
    assert "unweighted sample" in page
    assert page.count('src="data:image/png') == page.count("src=") >= 5
    assert "http" not in re.sub(r'base64,[^"]*|http-equiv', "", page)


def test_the_report_escapes_labels_and_lists_persons_only_if_asked(odd_fit, tmp_path):
    page = odd_fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "-secret" not in page
    assert "00042-secret" in odd_fit.report(tmp_path / "report.html", persons=True).read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_report_at_phone_width(odd_fit, tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.goto(odd_fit.report(tmp_path / "report.html").as_uri())
        assert page.title().startswith("Rasch model")
        assert HOSTILE[0] in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")


def test_figures_show_the_items_asked_for_in_that_order(two_pl_fit):
    axes = irt.plot.caterpillar(two_pl_fit, items=["i10", "i9"]).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["i10", "i9"]
    np.testing.assert_allclose(axes.collections[1].get_offsets()[:, 0], two_pl_fit.items(["i10", "i9"])["easiness"])
    assert [axes.get_title() for axes in irt.plot.item_curves(two_pl_fit, ["i10", "i9"]).axes] == [
        "i10",
        "i9",
    ]


def test_information_is_that_of_the_2pl(two_pl_fit):
    theta, found = irt.plot.information(two_pl_fit).axes[1].lines[0].get_data()
    slope, easiness = (
        two_pl_fit.idata.posterior[name].to_numpy().reshape(-1, 10, 1) for name in ("discrimination", "easiness")
    )
    p = 1 / (1 + np.exp(-slope * theta - easiness))
    np.testing.assert_allclose(found, (slope**2 * p * (1 - p)).sum(axis=1).mean(axis=0), rtol=0.02)


def assert_same_fit(loaded, fit):
    for name in ("coefficients", "variances", "items", "persons", "classes"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)(), atol=1e-9)
    few = fit.data.drop(persons=fit.data.persons[3:])
    pd.testing.assert_frame_equal(loaded.score(few), fit.score(few), atol=1e-9)
    pd.testing.assert_frame_equal(loaded.predict(few), fit.predict(few), atol=1e-9)
    pd.testing.assert_frame_equal(loaded.data.to_frame(), fit.data.to_frame())
    assert repr(loaded.diagnose()) == repr(fit.diagnose())


def test_a_saved_fit_gives_the_same_results(any_fit, tmp_path):
    assert_same_fit(irt.load(any_fit.save(tmp_path / "fit.nc")), any_fit)


def test_labels_survive_saving_and_plain_arviz_opens_the_file(odd_fit, tmp_path):
    path = odd_fit.save(tmp_path / "fit.nc")
    assert_same_fit(irt.load(path), odd_fit)
    np.testing.assert_array_equal(az.from_netcdf(path)["posterior"]["ability"], odd_fit.idata.posterior["ability"])


def test_a_failed_save_leaves_the_old_file(two_pl_fit, tmp_path, monkeypatch):
    def full_disk(self, path, **_):
        Path(path).write_text("half")
        raise OSError("no space")

    (tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", full_disk)
    with pytest.raises(OSError, match="no space"):
        two_pl_fit.save(tmp_path / "fit.nc")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit.nc", "old")]


def test_damaged_foreign_and_newer_files(two_pl_fit, tmp_path):
    whole = two_pl_fit.save(tmp_path / "fit.nc").read_bytes()
    middle = len(whole) // 4
    for content in (b"text", whole[:middle], whole[:middle] + bytes(64) + whole[middle + 64 :]):
        (tmp_path / "bad.nc").write_bytes(content)
        with pytest.raises(irt.DataError, match="damaged"):
            irt.load(tmp_path / "bad.nc")
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "foreign.nc")
    with pytest.raises(irt.DataError, match="not a fit saved by bayesirt"):
        irt.load(tmp_path / "foreign.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file["bayesirt"].attrs["format_version"] = 99
    with pytest.raises(irt.DataError, match="version 99"):
        irt.load(tmp_path / "fit.nc")


def test_format_1_still_opens():
    """A simulated graded fit, with the tables that it gave when it was saved."""
    fit = irt.load(FIXTURES / "format_1.nc")
    for name in ("items", "persons"):
        saved = pd.read_csv(FIXTURES / f"format_1_{name}.csv", index_col=0).filter(regex="^(?!category)")
        np.testing.assert_allclose(getattr(fit, name)(ci_prob=0.9)[saved.columns].astype(float), saved, atol=0.01)
    assert fit.data.persons[0] == "001"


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
