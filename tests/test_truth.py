"""A small form of the study in `benchmarks.truth`, and that it leaves no public call out."""

import inspect
import re
from pathlib import Path

import pandas as pd
import pytest

import bayesirt as irt
from benchmarks.truth import DRAWN_FROM, NOT_JUDGED, SCENARIOS
from benchmarks.truth.claims import covers, finds, judged, spares, unbiased

SMALL = ["schools", "faults", "random_rater", "unlike_booklets", "dif_5_of_15", "dif_in_slope", "anchors_drifted"]


def public_calls():
    def methods(owner):
        return [name for name, member in vars(owner).items() if inspect.isfunction(member) and name[0] != "_"]

    reference = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    of_responses = re.search(r"Responses\n.*\n.*members: \[(.*)\]", reference)[1].split(", ")
    return {
        *(name for name in irt.__all__ if inspect.isfunction(getattr(irt, name))),
        *methods(irt.Fit),
        *(f"Model.{name}" for name in methods(irt.Model)),
        *(f"Responses.{name}" for name in of_responses if callable(getattr(irt.Responses, name))),
        *(f"plot.{name}" for name in irt.plot.__all__),
    }


def test_every_public_call_is_judged_or_has_a_reason_not_to_be():
    in_study = {call for scenario in SCENARIOS.values() for call in scenario.calls.split()}
    excused = {call for calls in NOT_JUDGED.values() for call in calls.split()}
    assert public_calls() == in_study | excused | set(DRAWN_FROM)
    assert set(DRAWN_FROM.values()) <= in_study


def test_the_study_can_fail():
    def claims(number):
        yield covers("a", "too narrow", {"lower": 0, "upper": 0.7}, number / 100)
        yield covers("a", "right", {"lower": 0, "upper": 0.88}, number / 100)
        yield covers("a", "too wide", {"lower": 0, "upper": 1}, number / 100)
        yield unbiased("a", "biased", 0.1 + number % 2 / 10, 0)
        yield spares("a", "too eager", number < 15)
        yield finds("a", "too shy", number < 70)

    table = judged(pd.DataFrame(claim for number in range(100) for claim in claims(number)))
    assert table.query("holds")["what"].tolist() == ["right"]


def test_one_replication_of_some_scenarios():
    runs = [SCENARIOS[name].study().replicate(0) for name in SMALL]
    assert [run["message"] for run in runs if run["status"] == "failed"] == []
    claims = pd.concat(run["table"] for run in runs)
    by_kind = claims.groupby("kind")["value"].mean()
    assert claims.query("kind == 'power' and value < 0.6")["what"].tolist() == []
    assert by_kind["false flags"] <= 0.05
    assert by_kind["coverage"] == pytest.approx(0.89, abs=0.1)
