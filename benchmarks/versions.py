"""This checkout beside another version of the library, on the same data, turn by turn.

python -m benchmarks.versions OTHER_PYTHON [WORKLOAD ...]

OTHER_PYTHON is the interpreter of an environment that has the other version. ESS/s is the worst bulk ESS over the
seconds of warm-up and sampling.
"""

import json
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import nutpie

import bayesirt as irt

AFTER_THE_FIT = {"timss": {"report": ["report.html"], "loo": ["response"]}}


def timed(function: Callable[..., Any], seconds: list[float], *arguments: Any, **keywords: Any) -> Any:
    start = time.perf_counter()
    found = function(*arguments, **keywords)
    seconds.append(time.perf_counter() - start)
    return found


def measure(job: Path, seed: int) -> dict[str, float]:
    """The whole of a fit of 1,000 draws a chain, once its graph has been compiled in this process.

    That is a default fit if it passes. If it does not, a default fit would run again, and take longer.
    """
    warnings.simplefilter("ignore")
    table, builder, formulas, classes, calls = pickle.loads(job.read_bytes())
    membership = formulas.pop("membership", "1")
    model = getattr(irt, builder)(irt.Responses.from_long(table), **formulas)
    model = irt.mixture(model, classes, membership)
    start = time.perf_counter()
    model.fit(seed=seed, tune=2, draws=4, chains=2, progressbar=False)
    middle = time.perf_counter()
    sampling: list[float] = []
    with mock.patch("nutpie.sample", partial(timed, nutpie.sample, sampling)):
        fit = model.fit(seed=seed, draws=1000, progressbar=False)
    seconds, ess = time.perf_counter() - middle, fit.diagnose().table["ess_bulk"].min()
    found = {
        "set-up, s": middle - start,
        "fit, s": seconds,
        "ESS/s": ess / sum(sampling),
        "passes": 1 * fit.diagnose().ok,
    }
    if calls:
        fit.save("fit.nc")
    for name, arguments in calls.items():
        loaded, start = irt.load("fit.nc"), time.perf_counter()
        getattr(loaded, name)(*arguments)
        found[f"{name}, s"] = time.perf_counter() - start
    return found


def main(other: str, *names: str) -> None:
    from benchmarks.workloads import AWKWARD, SCALE, SPEED, TRAITS  # which the other version may not be able to run

    for name in names or SPEED:
        design = (SPEED | TRAITS | AWKWARD | SCALE)[name]().design
        spec, runs = design.spec, {sys.executable: [], other: []}
        table = design.data.to_frame().assign(response=design.data.score)
        with tempfile.TemporaryDirectory() as folder:
            job = Path(folder, "job.pickle")
            calls = AFTER_THE_FIT.get(name, {})
            job.write_bytes(pickle.dumps((table, spec.families, dict(spec.formulas), spec.classes, calls)))
            for seed in (1, 2, 3) if name in SPEED and not calls else (1,):
                for python, found in runs.items():
                    command = [python, __file__, "--measure", str(job), str(seed)]
                    found.append(json.loads(subprocess.run(command, cwd=folder, stdout=-1, check=True).stdout))
        ours, theirs = ({key: np.median([run[key] for run in found]) for key in found[0]} for found in runs.values())
        print(f"{name:12}", "; ".join(f"{key} {ours[key]:.2f}, other {theirs[key]:.2f}" for key in ours), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(Path(sys.argv[2]), int(sys.argv[3]))))
    elif len(sys.argv) > 1:
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
