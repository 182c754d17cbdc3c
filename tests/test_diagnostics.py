"""What a fit says of itself after several runs."""

from dataclasses import replace

import arviz as az
import numba
import numpy as np
import pytest
import xarray as xr
from scipy import signal

import bayesirt as irt
from bayesirt.marginal.fast import lanes
from bayesirt.marginal.shared_grid import SharedGrid
from bayesirt.sampling import run
from bayesirt.sampling.convergence import convergence
from bayesirt.sampling.record import Request
from bayesirt.sampling.tuned import PARAMETERS, Tuning
from bayesirt.sampling.waiting import say_if_long, saying_if_it_compiles
from tests.helpers import fit_at, fitted, long_table, responses


def with_a_stray_chain(monkeypatch, in_runs):
    """In those runs, the first chain sits 3 SDs off in one parameter, as if in another mode."""
    original, traces = run.sample, []

    def sample(target, settings, seed):
        traces.append(trace := original(target, settings, seed))
        if len(traces) in in_runs:
            trace.draws[PARAMETERS][0, :, -1] += 3 * trace.draws[PARAMETERS][..., -1].std()
        return trace

    monkeypatch.setattr(run, "sample", sample)
    monkeypatch.setattr(run, "MAX_DRAWS", 2000)
    return traces


def test_a_longer_run_is_judged_on_its_own_draws(base, monkeypatch):
    traces = with_a_stray_chain(monkeypatch, in_runs=range(9))
    with pytest.warns(irt.ConvergenceWarning, match="chains disagree"):
        fit = fitted(irt.rasch(responses(base)))
    assert [trace.statistics.sizes["draw"] for trace in traces] == [1000, 2000]
    assert fit.idata.sample_stats["energy"].equals(traces[-1].statistics["energy"])


def test_a_mode_that_only_an_earlier_run_found_is_still_reported(base, monkeypatch):
    with_a_stray_chain(monkeypatch, in_runs=[1])
    with pytest.warns(irt.ConvergenceWarning, match=r"run 1 sampled another mode.*i10"):
        fit = fitted(irt.rasch(responses(base)))
    assert fit.diagnose().table["r_hat"].max() < 1.01


def test_an_integral_that_stays_inaccurate_is_a_problem(base, monkeypatch):
    monkeypatch.setattr(SharedGrid, "refined", lambda *_: None)
    with pytest.warns(irt.ConvergenceWarning, match="could not be made accurate"):
        assert not fitted(irt.rasch(responses(base))).diagnose().ok


def test_tail_ess_ignores_the_width_of_intervals():
    draws = np.cumsum(np.random.default_rng(0).normal(size=(4, 300, 1)), axis=1) % 7
    expected = min(az.ess((draws[..., 0] <= np.quantile(draws, q)) * 1.0, method="mean") for q in (0.05, 0.95))
    for width in (0.5, 0.99):
        with az.rc_context({"stats.ci_prob": width}):
            assert convergence(draws)["ess_tail"].item() == pytest.approx(expected)


def test_a_run_that_is_only_short_leaves_no_problem(base, monkeypatch):
    original = run.Request.first_settings
    monkeypatch.setattr(run.Request, "first_settings", lambda request: replace(original(request), draws=60))
    fit = fitted(irt.rasch(responses(base)))
    assert fit.diagnose().ok
    assert f"{fit.idata.posterior.sizes['draw']:,} draws" in fit.diagnose().notes[-1]


@pytest.mark.parametrize(("n_items", "draws", "expected"), [(2000, None, 1000), (2600, None, 2000), (2600, 300, 300)])
def test_very_many_parameters_start_with_longer_chains(n_items, draws, expected):
    design = irt.rasch(responses(long_table(12, n_items))).design
    assert run._plan(design, Request(draws=draws, path="textbook"), needs_persons=True).settings.draws == expected


@pytest.mark.parametrize("shape", [(4, 1000), (2, 301), (3, 4), (2, 9), (2, 12), (1, 50)])
def test_r_hat_and_ess_are_those_of_arviz(shape):
    noise = np.random.default_rng(0).normal(size=(*shape, 60))
    steady = [signal.lfilter([1], [1, -memory], noise, axis=1) for memory in (-0.7, 0, 0.9, 1)]
    apart = noise + np.arange(shape[0])[:, None, None]
    draws = np.concatenate([*steady, apart, noise.round(), noise > 1.9], axis=2)
    draws = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    array = xr.DataArray(draws, dims=("chain", "draw", "column"))
    with np.errstate(all="ignore"):
        expected = az.rhat(array), az.ess(array, method="bulk"), az.ess(array, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(convergence(draws), np.column_stack(expected), rtol=1e-9)


def test_a_fit_says_when_it_compiles_and_when_it_will_be_long(base, caplog):
    tuning = Tuning.of(irt.rasch(responses(base)).design)
    with saying_if_it_compiles():
        numba.njit(lambda: 0)()
        say_if_long(tuning, Request(draws=10, tune=10).first_settings())
        assert not caplog.messages
        numba.njit(lanes.exp.py_func)(0.0)
        say_if_long(tuning, Request(draws=10**8).first_settings())
    assert [message.split()[0] for message in caplog.messages] == ["Compiling,", "Sampling"]


@pytest.mark.parametrize(("sd", "is_noted"), [(3, False), (8, True)])
def test_an_sd_far_out_in_its_prior_is_noted(sd, is_noted):
    fit = fit_at(irt.rasch(responses(long_table())), {"ability_person_sd": sd, "easiness_item_sd": 1})
    assert any("ability_person_sd is larger than its prior" in note for note in fit.diagnose().notes) == is_noted
