"""Our whole default call beside mirt's point estimates with standard errors. Each process has fitted before.

python -m benchmarks.beside_mirt [WORKLOAD ...]

It needs R's mirt, with Rscript on the path.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bayesirt as irt
from bayesirt.errors import silenced
from benchmarks import trait_references
from benchmarks.workloads import SPEED

# Our model, and what `peer_mirt.R` is told of it.
WORKLOADS = {
    "2pl": (SPEED["2pl"], ["2PL"]),
    "3pl": (SPEED["3pl"], ["3PL"]),
    "graded": (SPEED["graded"], ["graded"]),
    "simulated_bifactor": (lambda: trait_references.model("simulated_bifactor"), np.arange(1, 6).repeat(6).astype(str)),
}


def mirt_seconds(data: irt.Responses, arguments: list[str]) -> float:
    scores = np.empty((len(data.persons), len(data.items)), dtype=int)
    scores[data.person, data.item] = data.score
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, scores, "%d", ",", header=",".join(f"i{n}" for n in range(scores.shape[1])), comments="")
        command = ["Rscript", str(Path(__file__).with_name("peer_mirt.R")), file.name, *arguments]
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        return float(subprocess.run(command, env=one_thread, stdout=subprocess.PIPE, check=True).stdout)


def main(*names: str) -> None:
    for name in names or WORKLOADS:
        make, arguments = WORKLOADS[name]
        with silenced(irt.ConvergenceWarning):
            make().fit(seed=0, tune=20, draws=20, progressbar=False)
        model, start = make(), time.perf_counter()
        fit = model.fit(seed=1, progressbar=False)
        ours = time.perf_counter() - start
        theirs = f"{mirt_seconds(model.data, arguments):.1f} s" if shutil.which("Rscript") else "is not installed"
        print(f"{name:20} ours {ours:.1f} s, mirt {theirs}; {fit.diagnose().verdict}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
