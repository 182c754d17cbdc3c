"""Figures and reports."""

import re
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesirt as irt
from tests.helpers import HOSTILE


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
