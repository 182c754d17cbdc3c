"""A hunt for cliffs: default fits of random models and shapes, each in a process of its own.

python -m benchmarks.sweep FIRST_SEED LAST_SEED

It gives the path, the time, the steps a draw and any reruns; the worst ESS a second over that of a short run of
the textbook graph; and the slowest calls after the fit. Every fifth job also goes through the command line.
A rerun resumes from its output folder, so empty that after changing the library.
"""

import argparse
import json
import math
import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import nutpie

import bayesirt as irt
from bayesirt.sampling import samplers
from bayesirt.sampling.record import DRAWS
from bayesirt.sampling.waiting import expected_seconds
from benchmarks.after_fit import CALLS
from benchmarks.peers import Run
from benchmarks.random_models import Job, random_job

PARTS = ("after", "textbook", "command")
SHORT_RUN = {"chains": 2, "tune": 150, "draws": 150}
MOST_ESS = (_size := SHORT_RUN["chains"] * SHORT_RUN["draws"]) * math.log10(_size)  # the cap in its estimate
LEAST_PATIENCE = 10.0  # seconds


def timed(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    found = call(*arguments, **keywords)
    return time.perf_counter() - start, found


def default_fit(job: Job, folder: Path) -> dict[str, Any]:
    runs = []

    def noted(target: samplers.Target, settings: samplers.Settings, seed: int) -> samplers.Trace:
        trace = samplers.sample(target, settings, seed)
        if target.tuning is not None and settings.draws >= DRAWS:
            runs.append(trace.seconds / expected_seconds(target.tuning, settings))
        return trace

    with mock.patch("bayesirt.sampling.run.sample", noted):
        seconds, fit = timed(job.model().fit, seed=1, progressbar=False)
    fit.save(folder / "fit.nc")
    record, diagnosis = fit.draws.record, fit.diagnose()
    said = (
        f"{fit.path}, {seconds:.1f} s ({record.seconds:.1f} sampling), {1e6 * seconds / len(job.table):,.0f} us a "
        f"response, {float(fit.draws.statistics['n_steps'].mean()):.0f} steps a draw; {diagnosis.verdict}"
    )
    said += f"; the first run took {runs[0]:.1f} times its estimate" if runs else ""
    (folder / "rate.json").write_text(json.dumps(diagnosis.table["ess_bulk"].min() / record.seconds))
    return {"said": [said, *record.notes, *diagnosis.problems], "passed": diagnosis.ok}


def after(job: Job, folder: Path) -> dict[str, Any]:
    seconds = {}
    for name in CALLS.keys() - {"ranks"}:  # which needs schools
        try:
            seconds[name] = timed(CALLS[name], irt.load(folder / "fit.nc"), folder)[0]
        except irt.ModelError:  # a refusal with its reason
            continue
    return {"said": [", ".join(f"{name} {its:.1f} s" for name, its in Counter(seconds).most_common(4))]}


def textbook(job: Job, folder: Path) -> dict[str, Any]:
    """It is stopped once it could not reach half our rate, even with the largest ESS that its draws can have."""
    ours, sample = json.loads((folder / "rate.json").read_text()), nutpie.sample
    patience = max(2 * MOST_ESS / ours, LEAST_PATIENCE)
    with mock.patch("nutpie.sample", lambda *a, **k: sample(*a, **k, blocking=False).wait(timeout=patience)):
        try:
            theirs = Run.of_fit(job.model().fit(seed=1, path="textbook", progressbar=False, **SHORT_RUN))
        except TimeoutError:
            return {"said": [f"over {ours * patience / MOST_ESS:,.1f} times the textbook graph"]}
    ratio = ours / (theirs.ess / theirs.seconds)
    return {"said": [f"{ratio:,.1f} times the textbook graph"], **({"outcome": "quicker"} if ratio < 1 else {})}


def command(job: Job, folder: Path) -> dict[str, Any]:
    job.table.to_csv(folder / "data.csv", index=False)
    spec = {"model": job.builder, **job.arguments, **({"classes": job.classes} if job.classes > 1 else {})}
    if job.anchors is not None:
        job.anchors.to_csv(folder / spec.setdefault("anchors", "anchors.csv"))
    lines = [*(f"{key} = {json.dumps(value)}" for key, value in spec.items()), "[data]", 'response = "response"']
    (folder / "spec.toml").write_text("\n".join(lines))
    call = [sys.executable, "-m", "bayesirt", "fit", "spec.toml", "data.csv", "-o", "out", "--seed", "1"]
    seconds, done = timed(subprocess.run, call, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr[-500:])
    return {"said": [f"command line {seconds:.1f} s"]}


def _quietly(part: Callable[[Job, Path], dict[str, Any]], job: Job, folder: Path) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    try:
        return part(job, folder)
    except (irt.DataError, irt.ModelError) as error:
        return {"said": [f"{part.__name__} refused: {error}"], "outcome": "refused"}
    except Exception as error:
        return {"said": [f"{part.__name__} CRASHED: {error!r}"], "outcome": "crashed"}


def within(limit: float, part: Callable[[Job, Path], dict[str, Any]], job: Job, folder: Path) -> dict[str, Any]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(_quietly, (part, job, folder)).get(limit)
        except multiprocessing.TimeoutError:
            return {"said": [f"{part.__name__} had not ended after {limit:.0f} s"], "outcome": "unfinished"}


def judged(seed: int, arguments: argparse.Namespace) -> dict[str, list[str]]:
    """What is said of one job, and its outcomes."""
    job = random_job(seed, arguments.max_responses)
    with tempfile.TemporaryDirectory() as folder:
        ours = within(arguments.limit, default_fit, job, Path(folder))
        said = [f"{seed}: {job}", *ours["said"]]
        outcomes = [ours.get("outcome") or ("passed" if ours["passed"] else "failed its diagnostics")]
        for part in (after, textbook, command) if "passed" in ours else ():
            if part.__name__ in arguments.also and (part is not command or seed % 5 == 0):
                found = within(arguments.limit, part, job, Path(folder))
                said += found["said"]
                outcomes += [f"{part.__name__} {found['outcome']}"] if "outcome" in found else []
    return {"said": said, "outcomes": outcomes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs=2, type=int)
    parser.add_argument("--also", nargs="*", choices=PARTS, default=PARTS, help="beside the fit")
    parser.add_argument("--max-responses", type=int, default=200_000, help="larger designs are made sparse")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each part")
    parser.add_argument("--output", type=Path, default=Path("results/sweep"))
    arguments, tally = parser.parse_args(), Counter[str]()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for seed in range(arguments.seeds[0], arguments.seeds[1] + 1):
        file = arguments.output / f"{'-'.join(map(str, [seed, arguments.max_responses, *arguments.also]))}.json"
        if not file.exists():
            file.write_text(json.dumps(judged(seed, arguments)))
        found = json.loads(file.read_text())
        tally.update(found["outcomes"])
        print(*found["said"], sep="\n    ", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.items()))


if __name__ == "__main__":
    main()
