"""The study tool, and small forms of the long runs that use it."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import bayesirt as irt
from benchmarks import calibration
from examples import reproduce_2000, reproduce_2003

TRUTH = {"easiness_coef": 0.5, "easiness_item_sd": 1.0, "ability_person_sd": 1.0}
QUICK = {"chains": 2, "draws": 200, "cores": 1}


@pytest.fixture
def study():
    return irt.Study(irt.rasch(irt.Responses.design(100, 10)), TRUTH, QUICK, ci_prob=0.9)


def test_the_summary_is_that_of_the_replications(study):
    results = study.run(8, progressbar=False)
    own, row = results.estimates.query("parameter == 'ability_person_sd'"), results.summary().loc["ability_person_sd"]
    assert (row["bias"], row["rmse"]) == pytest.approx(
        (own["mean"].mean() - 1, np.sqrt(((own["mean"] - 1) ** 2).mean()))
    )
    assert row["coverage"] == ((own["lower"] < 1) & (own["upper"] > 1)).mean()
    assert 0.8 < results.summary().filter(like="easiness[", axis=0)["coverage"].mean() < 0.98
    assert set(results.runs["status"]) == {"unconverged"}


def test_a_study_resumes_and_a_failure_loses_nothing_else(study, tmp_path, monkeypatch):
    original, faults = irt.Model.fit, [None, ValueError("broken"), None, KeyboardInterrupt(), ValueError("again")]

    def faulty(model, **options):
        if fault := faults.pop(0):
            raise fault
        return original(model, **options)

    monkeypatch.setattr(irt.Model, "fit", faulty)
    with pytest.raises(KeyboardInterrupt):
        study.run(4, tmp_path, progressbar=False)
    faults.append(None)
    with pytest.warns(UserWarning, match="1 of 4 replications failed.*again"):
        assert study.run(4, tmp_path, progressbar=False).runs["status"][1] == "failed"
    monkeypatch.undo()
    pd.testing.assert_frame_equal(*(study.run(4, folder, progressbar=False).estimates for folder in (tmp_path, None)))
    with pytest.raises(irt.DataError, match="another model, truth or seed"):
        irt.Study(study.model, TRUTH | {"easiness_coef": 0.51}, QUICK, ci_prob=0.9).run(4, tmp_path)


def test_threads_leave_the_warnings_as_they_were(study):
    filters, limits = list(warnings.filters), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        threaded = study.run(8, executor=pool, progressbar=False)
    assert (warnings.filters, threadpool_info()[: len(limits)]) == (filters, limits)
    pd.testing.assert_frame_equal(threaded.estimates, study.run(8, progressbar=False).estimates)


def test_a_dask_cluster_gives_the_same_results(study):
    here = study.run(3, progressbar=False)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        there = study.run(3, executor=client.get_executor(), progressbar=False)
    pd.testing.assert_frame_equal(here.estimates, there.estimates)


def test_a_small_calibration_passes_and_catches_a_dropped_mean():
    sound, broken = (
        calibration.study(case).run(n, progressbar=False) for case, n in (("rasch", 16), ("dropped_mean", 8))
    )
    assert calibration.p_values(broken).min() < calibration.LEVEL / 11 < calibration.p_values(sound).min()


def test_the_2003_paper_in_small(tmp_path, capsys):
    with pytest.warns(irt.ConvergenceWarning):
        reproduce_2003.main(["--replications", "2", "--draws", "50", "--output", str(tmp_path)])
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("paper 4", "boy who stayed down", "paper_z", "upper bound"))
    # Model 4's estimates, each beside the paper's, and the chances that its text derives.
    estimates = np.array(re.findall(r"(-?\d\.\d\d) +(-?\d\.\d\d) \((\d\.\d\d)\)\n", printed), float)
    assert len(estimates) == len(reproduce_2003.PAPER)
    assert (abs(estimates[:, 1] - estimates[:, 0]) < 2.5 * estimates[:, 2] + 0.005).all()
    chances = np.array(
        re.findall(r"^(?:average|pupil|item 1|girl|boy)\D*1?\D+(0\.\d+) +(0\.\d+)", printed, re.M), float
    )
    assert len(chances) == 8
    np.testing.assert_allclose(chances[:, 1], chances[:, 0], atol=0.05)


def test_the_2000_paper_in_small(tmp_path):
    cell = ["--persons", "2000", "--conditions", "UNEQUAL", "--collateral", "equal", "--draws", "100"]
    reproduce_2000.main([*cell, "--replications", "2", "--workers", "1", "--output", str(tmp_path)])
    assigned = pd.read_csv(tmp_path / "summary.csv").query("parameter == 'assigned'")["mean"]
    assert assigned.tolist() == pytest.approx([0.69, 1.0], abs=0.04)
    assert len(list(tmp_path.glob("figure_*.png"))) == 6
