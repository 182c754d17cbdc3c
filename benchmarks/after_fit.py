"""Time and memory of each call after a fit, on the TIMSS data: python -m benchmarks.after_fit [CALL ...]

Each runs in a new process on a saved fit, so its memory includes the loaded fit and the imports.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import bayesirt as irt
from benchmarks.speed import in_new_process, peak_gigabytes
from benchmarks.workloads import SPEED

CALLS = {
    "persons": lambda fit, _: fit.persons(),
    "score": lambda fit, _: fit.score(fit.data),
    "plausible_values": lambda fit, _: fit.plausible_values(),
    "ranks": lambda fit, _: (fit.ranks("person"), fit.contrast("school", 1, 2)),
    "predict": lambda fit, _: fit.predict(),
    "loo": lambda fit, _: fit.loo(),
    "loo_response": lambda fit, _: fit.loo("response"),
    "item_fit": lambda fit, _: fit.item_fit(),
    "person_fit": lambda fit, _: fit.person_fit(),
    "dependence": lambda fit, _: fit.dependence(),
    "raw_scores": lambda fit, _: fit.raw_scores(),
    "reliability": lambda fit, _: fit.reliability(),
    "to_arviz": lambda fit, _: fit.to_arviz(log_likelihood=True, log_prior=True, predictive=True),
    "report": lambda fit, folder: fit.report(folder / "report.html"),
    "save": lambda fit, folder: fit.save(folder / "again.nc"),
}


def prepare(folder: Path) -> None:
    SPEED["timss"]().fit(seed=1, progressbar=False).save(folder / "fit.nc")


def measure(name: str, folder: Path) -> str:
    warnings.simplefilter("ignore")
    fit = irt.load(folder / "fit.nc")
    start = time.perf_counter()
    CALLS[name](fit, folder)
    return f"{name:17} {time.perf_counter() - start:5.1f} s {peak_gigabytes():4.1f} GB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(prepare, Path(scratch))
        for call in sys.argv[1:] or CALLS:
            print(in_new_process(measure, call, Path(scratch)), flush=True)
