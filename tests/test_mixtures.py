import numpy as np
import pytest

import bayesirt as irt
from bayesirt.sampling.classes import class_problems
from bayesirt.sampling.diagnostics import diagnose
from bayesirt.sampling.relabel import relabel
from tests.helpers import fitted, long_table, responses


def test_classes_are_assigned_with_and_without_the_collateral_variable(mixture_fit, mixture_table):
    def right(**options):
        share = np.mean(mixture_fit.classes(**options)["assigned"].to_numpy() == mixture_table["true_class"])
        return max(share, 1 - share)

    assert right() > 0.87
    assert 0.65 < right(collateral=False) < 0.75
    assert mixture_fit.entropy() > mixture_fit.entropy(collateral=False) > 0
    alone = mixture_fit.classes(collateral=False)["class_1"]
    assert alone.groupby([mixture_table[f"i{n}"].to_numpy() for n in range(1, 11)]).agg(np.ptp).max() < 1e-8


def test_tables_by_class(mixture_fit):
    shares = mixture_fit.class_shares()["share"]
    assert shares.is_monotonic_decreasing
    assert shares.sum() == pytest.approx(1)
    assert mixture_fit.items().index.names == ["item", "latent_class"]
    assert {"ability_1", "ability_2_sd"} <= set(mixture_fit.persons())
    np.testing.assert_allclose(mixture_fit.idata.posterior["membership_coef"].sum("latent_class"), 0, atol=1e-12)
    differences = mixture_fit.class_differences().query("parameter == 'easiness'")["mean"]
    assert differences.sum() == pytest.approx(0, abs=1e-9)
    assert differences.abs().idxmin() not in ("i4", "i6")


def test_switched_labels_are_undone_for_every_quantity(mixture_fit):
    posterior = mixture_fit.draws
    swap = np.random.default_rng(0).random((*posterior.shape, 1, 1)) < 0.5
    switched = {name: np.where(swap, value[:, :, ::-1], value) for name, value in posterior.values.items()}
    for name, value in relabel(posterior.design, switched, posterior.statistics["lp"].to_numpy()).items():
        np.testing.assert_array_equal(value, posterior.values[name])


def test_chains_in_different_modes_are_said_to_disagree(mixture_fit):
    posterior = mixture_fit.draws
    moved = posterior.values["easiness_item_effect"].copy()
    moved[0, :, 0, 2] += 2
    found = diagnose(posterior.design, posterior.values | {"easiness_item_effect": moved}, posterior.statistics)
    assert "chains disagree" in found.problems[0]
    assert "local modes" in found.problems[0]


def test_identical_classes_are_not_separated(mixture_fit):
    posterior = mixture_fit.draws
    twins = {
        name: np.stack([value[:, :, 0], value[::-1, :, 0]], axis=2)
        for name, value in posterior.values.items()
        if value.shape[2] == 2
    }
    assert "not separated" in class_problems(posterior.design, posterior.values | twins)[0]


def test_one_class_fitted_with_two_warns():
    with pytest.warns(irt.ConvergenceWarning, match="is empty|not separated"):
        fitted(irt.mixture(irt.two_pl(responses(long_table(400, 10, school_sd=0))), membership="gender"))


def test_the_best_mode_of_verbal_aggression(reference_data):
    fit = fitted(irt.mixture(irt.rasch(irt.read_responses(reference_data / "verbagg.csv", response="y"))))
    theirs = np.loadtxt(
        reference_data / "reference/verbagg_mixture_rasch_classes.csv", delimiter=",", skiprows=1, usecols=1
    )
    assert fit.diagnose().ok
    assert abs(np.corrcoef(fit.classes()["class_1"], theirs)[0, 1]) > 0.97
