"""Time and memory of default fits to large simulated data: python -m benchmarks.scale [WORKLOAD ...]"""

import sys
import time
import warnings

from benchmarks.speed import in_new_process, peak_gigabytes
from benchmarks.workloads import SCALE


def measure(workload: str) -> str:
    warnings.simplefilter("ignore")
    model = SCALE[workload]()
    start = time.perf_counter()
    fit = model.fit(seed=1, progressbar=False)
    return (
        f"{workload:13} {len(model.data):9,} responses, {fit.path}: {time.perf_counter() - start:5.0f} s "
        f"({fit.draws.record.seconds:.0f} sampling {fit.draws.shape[1]:,} draws), "
        f"{peak_gigabytes():.1f} GB with "
        f"the simulation. {fit.diagnose().verdict}"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or SCALE:
        print(in_new_process(measure, name), flush=True)
