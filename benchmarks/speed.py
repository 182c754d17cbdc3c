"""This library beside its peers, one after the other, each in a process of its own.

python -m benchmarks.speed [WORKLOAD ...] [--peers textbook numpyro bambi stan]
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

from benchmarks import peers
from benchmarks.common import caches_in
from benchmarks.workloads import SPEED

PEERS = ("numpyro", "textbook", "bambi", "stan")
SLOW_SECONDS = 45


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes() -> float:
    return max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1e6


def measure(workload: str, method: str) -> tuple[float, str]:
    """The ESS per second, and a line about the run. It is the median of three seeds, unless the first is slow."""
    warnings.simplefilter("ignore")
    model, runs, walls = SPEED[workload](), [], []
    for seed in (1, 2, 3):
        start = time.perf_counter()
        runs.append(getattr(peers, method)(model, seed))
        walls.append(time.perf_counter() - start)
        if method != "bayesirt" and walls[0] > SLOW_SECONDS:
            break
    rate = float(np.median([run.ess / run.seconds for run in runs]))
    return rate, (
        f"{rate:8.2f} ESS/s, sampling {np.median([run.seconds for run in runs]):6.1f} s, whole call {walls[0]:6.1f} s "
        f"(set-up {walls[0] - runs[0].seconds:4.1f}), {sum(run.converged for run in runs)} of {len(runs)} converged, "
        f"{peak_gigabytes():.1f} GB"
    )


def set_up(workload: str) -> float:
    """Our seconds outside sampling, in a fit of a few draws."""
    warnings.simplefilter("ignore")
    model, start = SPEED[workload](), time.perf_counter()
    fit = model.fit(seed=1, tune=20, draws=20, progressbar=False)
    return time.perf_counter() - start - fit.draws.record.seconds


def cold_set_up(workload: str) -> float:
    with tempfile.TemporaryDirectory() as caches, mock.patch.dict(os.environ, caches_in(caches)):
        return in_new_process(set_up, workload)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(SPEED))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    for workload in arguments.workloads or SPEED:
        in_new_process(set_up, workload)  # fills the disk caches
        ours, line = in_new_process(measure, workload, "bayesirt")
        print(f"{workload:10} bayesirt {line}; cold set-up {cold_set_up(workload):.0f} s", flush=True)
        for peer in (peer for peer in arguments.peers if workload == "model_4" or peer not in ("bambi", "stan")):
            try:
                theirs, line = in_new_process(measure, workload, peer)
                print(f"{workload:10} {peer:8} {line}; we are {ours / theirs:,.0f} times as fast", flush=True)
            except ImportError as error:
                print(f"{workload:10} {peer:8} skipped, as it is not installed ({error})", flush=True)


if __name__ == "__main__":
    main()
