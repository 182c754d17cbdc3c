"""Every public call that reports an interval, a probability or a flag, held to simulated truth.

python -m benchmarks.truth [SCENARIO ...]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import Checks
from benchmarks.truth import SCENARIOS
from benchmarks.truth.claims import judged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--output", default="results/truth", help="a rerun resumes from this folder")
    arguments, check = parser.parse_args(), Checks()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in arguments.scenarios or SCENARIOS:
            study, folder = SCENARIOS[name].study(), f"{arguments.output}/{name}"
            results = study.run(
                arguments.replications * SCENARIOS[name].times, folder, executor=pool, progressbar=False
            )
            n_failed = (results.runs["status"] == "failed").sum()
            check(
                not n_failed, f"{name}: {n_failed} replications failed; {results.runs['seconds'].sum():.0f} CPU seconds"
            )
            for claim in judged(results.estimates).itertuples() if len(results.estimates) else ():
                check(claim.holds, f"  {claim.call}, {claim.what}: {claim.kind} {claim.value:.3f} (SE {claim.se:.3f})")
    raise SystemExit(check.failed)


if __name__ == "__main__":
    main()
