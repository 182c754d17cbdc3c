"""Comparisons across scales: DIF, anchors and linking."""

import io
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd

import bayesirt as irt
from benchmarks.truth.claims import WIDTH, Scenario, covers, finds, fitted, responses, spares, unbiased
from benchmarks.truth.simulated import answered, crossed, items, persons


def two_groups(rng, n_items, easier=(), gap=0.0, sds=(1.0, 1.0), has_slopes=False, slopes=None):
    """500 persons a group. The first items are `easier` for the second, or the first one has these `slopes`."""
    group, things = np.arange(1000) % 2, items(rng, n_items, has_slopes)
    rows = crossed(persons(rng, 1000, gap * group, np.array(sds)[group], group=group), things)
    dif = np.pad(np.array(easier, float), (0, n_items - len(easier)))
    rows["easiness"] += dif[rows["item"]] * rows["group"]
    if slopes:
        rows["slope"] = rows["slope"].mask(rows["item"] == 0, np.array(slopes)[rows["group"]])
    # With free slopes the unit is the first group's SD.
    truth = SimpleNamespace(dif=dif, gap=gap / (sds[0] if has_slopes else 1), sd_ratio=sds[1] / sds[0], slopes=slopes)
    return answered(rng, rows), truth


def with_guessing(rng):
    table, truth = two_groups(rng, 12, easier=[1.5], gap=0.5, has_slopes=True)
    return table.assign(response=table["response"] | (rng.random(len(table)) < 0.2)), truth


def occasions(rng):
    """The same 400 persons twice: they gain 0.5 and spread out, and the first item becomes 1.0 easier."""
    first = persons(rng, 400, group=0)
    second = first.assign(group=1, theta=0.5 + first["theta"] + rng.normal(0, 0.75, 400))
    rows, dif = crossed(pd.concat([first, second]), items(rng, 12)), np.eye(12)[0]
    rows["easiness"] += dif[rows["item"]] * rows["group"]
    return answered(rng, rows), SimpleNamespace(dif=dif, gap=0.5, sd_ratio=1.25, slopes=None)


def measure_dif(fit, truth):
    table, is_planted = fit.dif("group", ci_prob=WIDTH, cores=1, progressbar=False), truth.dif != 0
    is_clean = ~is_planted & (table.index != (0 if truth.slopes else -1))
    yield covers("dif", "sound items", table[is_clean], 0, "dif")
    yield spares("dif", "sound items", table["flagged"][is_clean])
    yield covers("dif", "gap", table.iloc[0], truth.gap, "gap")
    yield covers("dif", "sd_ratio", table.iloc[0], truth.sd_ratio, "sd_ratio")
    if "slope_ratio" in table:
        yield covers("dif", "sound items' slope_ratio", table[is_clean], 1, "slope_ratio")
    if truth.slopes:
        yield finds("dif", "the item whose slopes differ", table["flagged"][0])
    if is_planted.any():
        yield unbiased("dif", "planted items", table["dif"][is_planted], truth.dif[is_planted])
        yield finds("dif", "planted items", table["flagged"][is_planted])


def cohorts(rng, n_first, n_second, drift=0.0, has_slopes=False, steps=(0.0,)):
    """The second cohort has a mean of 0.3 and an SD of 1.2. It has 15 of the first's items, 3 drifted, and 5 new."""
    things, moved = items(rng, 20, has_slopes), drift * (np.arange(20) < 3)
    later = things.assign(easiness=things["easiness"] + moved)
    second = answered(rng, crossed(persons(rng, n_second, 0.3, 1.2), later), steps)
    first = answered(rng, crossed(persons(rng, n_first), things[:15]), steps)
    return first, SimpleNamespace(second=second, drift=moved[:15], things=later, has_slopes=has_slopes, steps=steps)


def measure_cohorts(first, truth):
    # Through a CSV file, which holds no more than the fit or its table does.
    anchors = pd.read_csv(io.StringIO(first.items().to_csv()))
    model = first.model.update(responses(truth.second))
    second, is_sound = fitted(model.update(anchors=anchors), first.seed), truth.drift == 0
    yield covers("coefficients", "an anchored cohort's mean", second.coefficients(WIDTH).iloc[0], 0.3)
    yield covers("variances", "an anchored cohort's SD", second.variances(WIDTH).iloc[0], 1.2)
    column, new = "easiness" if len(truth.steps) == 1 else "easiness_1", truth.things["easiness"][15:] + truth.steps[0]
    yield covers("items", "new items beside anchors", second.items(ci_prob=WIDTH)[15:], new, column)
    found = second.anchor_drift(WIDTH)
    yield covers("anchor_drift", "all anchors", found, truth.drift, "drift")
    if truth.has_slopes:
        yield covers("anchor_drift", "slope_ratio", found, 1, "slope_ratio")
    yield spares("anchor_drift", "sound anchors", found["freed"][is_sound])
    if not is_sound.all():
        yield finds("anchor_drift", "drifted anchors", found["freed"][~is_sound])

    separate = fitted(model, first.seed)
    for method in ("stocking_lord", "haebara", "mean_mean", "mean_sigma"):
        link = irt.link(first, separate, method, ci_prob=WIDTH)
        yield covers("link", f"intercept, {method}", link.table.loc["intercept"], 0.3)
        if truth.has_slopes:
            yield covers("link", f"slope, {method}", link.table.loc["slope"], 1.2)
        if method == "stocking_lord":
            yield covers("link", "new items on the old scale", link.items[15:], new, column)


def with_change(data):
    return irt.rasch(data, "group + (1|person)")


def dif(name, builder=irt.rasch, **design):
    return Scenario(name, "dif", partial(two_groups, **design, has_slopes=builder is irt.two_pl), builder, measure_dif)


def anchored(name, builder, **design):
    simulate = partial(cohorts, **design, has_slopes=builder is not irt.rasch)
    return Scenario(name, "coefficients variances items anchor_drift link", simulate, builder, measure_cohorts)


SCENARIOS = [
    # One item a data set gives its bias and power only roughly.
    replace(dif("dif_1_of_40", n_items=40, easier=[0.8]), times=4),
    dif("dif_5_of_15", n_items=15, easier=[-1.8] * 5),
    dif("dif_in_slope", irt.two_pl, n_items=12, gap=0.5, slopes=(2.5, 0.2)),
    dif("unlike_sds", n_items=12, sds=(0.8, 2.0)),
    dif("unlike_sds_2pl", irt.two_pl, n_items=12, gap=0.5, sds=(0.8, 2.0), easier=[1.2]),
    Scenario("dif_3pl", "dif", with_guessing, irt.three_pl, measure_dif),
    Scenario("dif_over_time", "dif", occasions, with_change, measure_dif),
    anchored("anchors_from_100", irt.two_pl, n_first=100, n_second=3000),
    anchored("anchors_graded", irt.graded, n_first=200, n_second=400, steps=(1.0, -1.0)),
    anchored("anchors_drifted", irt.rasch, n_first=1000, n_second=1000, drift=0.8),
]
