"""Saved fits: they hold everything, nothing loses them, and those of earlier releases keep opening."""

import datetime
import gzip
import json
import os
import subprocess
import sys
import threading
import uuid
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesirt as irt
from bayesirt.model import priors
from bayesirt.sampling import run
from tests.fixtures import pin_fits
from tests.helpers import fitted, long_table, responses, stand_in_fit

FIXTURES = Path(__file__).parent / "fixtures"


def assert_same_fit(loaded, fit):
    for name in ("coefficients", "variances", "items", "persons", "classes", "priors"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)(), atol=1e-9)
    few = fit.data.drop(persons=fit.data.persons[3:])
    pd.testing.assert_frame_equal(loaded.score(few), fit.score(few), atol=1e-9)
    pd.testing.assert_frame_equal(loaded.predict(few), fit.predict(few), atol=1e-9)
    pd.testing.assert_frame_equal(loaded.data.to_frame(), fit.data.to_frame())
    assert loaded.data.scales == fit.data.scales
    assert (repr(loaded.diagnose()), loaded.versions) == (repr(fit.diagnose()), fit.versions)


def test_a_saved_fit_gives_the_same_results(any_fit, tmp_path):
    loaded = irt.load(any_fit.save(tmp_path / "fit.nc"))
    assert_same_fit(loaded, any_fit)
    for name in ("plausible_values", "person_fit"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(any_fit, name)(), check_exact=True)


def test_labels_survive_saving_and_plain_arviz_opens_the_file(odd_fit, tmp_path):
    path = odd_fit.save(tmp_path / "fit.nc")
    assert_same_fit(irt.load(path), odd_fit)
    np.testing.assert_array_equal(az.from_netcdf(path)["posterior"]["ability"], odd_fit.idata.posterior["ability"])


def test_many_abilities_take_two_bytes_each(two_pl_fit, tmp_path):
    path, ability = two_pl_fit.save(tmp_path / "fit.nc"), two_pl_fit.idata.posterior["ability"]
    assert az.from_netcdf(path)["posterior"]["ability"].encoding["dtype"] == np.int16
    assert path.stat().st_size < 2 * 2 * ability.size + 3e6  # for the abilities and their residuals, and all else
    np.testing.assert_allclose(az.from_netcdf(path)["posterior"]["ability"], ability, atol=1e-4)


def test_columns_of_any_type_are_saved(tmp_path):
    table = long_table(20, 4)
    number = table["person"].str[1:].astype(int)
    table = table.assign(
        duration=pd.to_timedelta(table["seconds"], "s"),
        time=[datetime.time(n % 24, 30) for n in number],
        fee=[Decimal(n) / 4 for n in number],
        zoned=pd.Timestamp("2020-03-01", tz="Europe/Oslo") + pd.to_timedelta(number, "D"),
        odd=[[b"\xff", 1j, (1, "a"), frozenset([1]), [1], None][n % 6] for n in number],
        person=[uuid.UUID(int=n) for n in number],
        item=table["item"].replace({"i1": "a\0b"}),
    ).set_index(["school", "gender"])
    fit = stand_in_fit(irt.rasch(responses(table)))
    loaded = irt.load(fit.save(tmp_path / "fit.nc"))
    columns = ["item", "duration", "time", "fee"]
    pd.testing.assert_frame_equal(*(own.data.to_frame()[columns].astype(object) for own in (loaded, fit)))
    np.testing.assert_allclose(loaded.predict(table), fit.predict(table))


def test_a_loaded_fit_keeps_its_priors_and_versions(tmp_path, monkeypatch):
    fit = stand_in_fit(irt.two_pl(responses(long_table(20, 4)), "age + (1|school/person)"))
    fit.save(tmp_path / "fit.nc")
    old = irt.load(FIXTURES / "format_1" / "crossed.nc").priors()
    for name in priors.DEFAULTS.formulas:
        monkeypatch.setitem(priors.DEFAULTS.formulas, name, priors.Widths(1, 7, 7, 7))
    monkeypatch.setattr("bayesirt.sampling.record.__version__", "9.9")
    assert not irt.two_pl(fit.data, "age + (1|school/person)").priors().equals(fit.priors())
    loaded = irt.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.priors(), fit.priors())
    assert loaded.versions["bayesirt"] == irt.__version__
    assert f"pymc {loaded.versions['pymc']}" in loaded.report(tmp_path / "a.html").read_text(encoding="utf-8")
    pd.testing.assert_frame_equal(irt.load(FIXTURES / "format_1" / "crossed.nc").priors(), old)


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_full_disk_loses_nothing(tmp_path):
    code = f"""
import resource, pytest, bayesirt as irt
fit = irt.load({str(FIXTURES / "format_1" / "crossed.nc")!r})
fit.idata
_, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, unlimited))
with pytest.raises(OSError, match="fit.nc"):
    fit.save("fit.nc")
resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
assert irt.load(fit.save("again.nc")).items().equals(fit.items())
"""
    (tmp_path / "fit.nc").write_text("old")
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["again.nc", "fit.nc"]
    assert (tmp_path / "fit.nc").read_text() == "old"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    fit, received = irt.load(FIXTURES / "format_1" / "anchors.nc"), []
    os.mkfifo(tmp_path / "pipe")
    reader = threading.Thread(target=lambda: received.append((tmp_path / "pipe").read_bytes()), daemon=True)
    reader.start()
    fit.save(tmp_path / "pipe")
    reader.join(30)
    assert (tmp_path / "pipe").is_fifo()
    (tmp_path / "fit.nc").write_bytes(received[0])
    assert_same_fit(irt.load(tmp_path / "fit.nc"), fit)


@pytest.mark.parametrize(("fault", "message"), [(KeyboardInterrupt, "unfinished"), (MemoryError, "MemoryError")])
def test_a_later_run_that_fails_leaves_the_earlier_one(base, monkeypatch, fault, message):
    original, traces = run.sample, []

    def once(target, settings, seed):
        if traces:
            raise fault
        traces.append(original(target, replace(settings, draws=20), seed))
        return traces[0]

    monkeypatch.setattr(run, "sample", once)
    with pytest.warns(irt.ConvergenceWarning, match=message):
        assert fitted(irt.rasch(responses(base))).idata.posterior.sizes["draw"] == 20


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


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format_*/*.nc")), ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_released_fits_open_with_the_same_tables(path, tmp_path):
    fit, saved = irt.load(path), json.loads(gzip.decompress(path.with_suffix(".json.gz").read_bytes()))
    for name, table in pin_fits.tables(fit).items():
        found, expected = (
            pd.DataFrame(own["data"], map(str, own["index"]), own["columns"]) for own in (table, saved[name])
        )
        if path.parent.name == "format_1" and name in ("coefficients", "variances"):
            # That release took the tails for this from the width of intervals.
            found, expected = (table.drop(columns="ess_tail") for table in (found, expected))
        found = found[expected.columns]  # later releases may add columns
        if path.stem == "mixture" and name in ("persons", "plausible_values"):
            # These were made without the weights of the classes, and without their shift.
            found, expected = (table.filter(regex="^(n_|class)") for table in (found, expected))
        pd.testing.assert_frame_equal(found, expected, atol=1e-8, rtol=1e-8, obj=name)
    if not fit.draws.design.latent.has_fixed_persons and fit.path == "integrated":
        assert_same_fit(irt.load(fit.save(tmp_path / "again.nc")), fit)
        pd.testing.assert_frame_equal(fit.score(fit.data)[fit.persons().columns], fit.persons())


def test_a_format_1_fit_remembers_its_key():
    fit = irt.load(FIXTURES / "format_1" / "three_pl.nc")
    pd.testing.assert_frame_equal(fit.data.distractors(), pin_fits.keyed().distractors())
    pd.testing.assert_frame_equal(fit.score(pin_fits.keyed()), fit.persons())
    with pytest.raises(irt.DataError, match="no score: 'Z'"):
        fit.score(pd.DataFrame({"i1": ["a"], "i2": "-", "i3": "x", "i4": "Z"}))


def test_a_format_1_fit_with_text_ids():
    """A simulated graded fit, with the tables that it gave when it was saved."""
    fit = irt.load(FIXTURES / "format_1.nc")
    for name in ("items", "persons"):
        saved = pd.read_csv(FIXTURES / f"format_1_{name}.csv", index_col=0).filter(regex="^(?!category)")
        np.testing.assert_allclose(getattr(fit, name)(ci_prob=0.9)[saved.columns].astype(float), saved, atol=0.01)
    assert fit.data.persons[0] == "001"
