"""What the benchmarks and validation scripts share."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd

import bayesirt as irt


def reference_path(name: str) -> Path:
    """A file of the reference data, which is not part of the repository."""
    folder = os.environ.get("BAYESIRT_REFERENCE_DATA")
    if not folder:
        sys.exit("Set BAYESIRT_REFERENCE_DATA to the folder of reference data; see docs/validation.md.")
    return Path(folder) / name


def reference(name: str) -> dict[str, Any]:
    return json.loads(reference_path(f"reference/{name}.json").read_text())


def real_data(name: str) -> irt.Responses:
    """A real data set, with the baseline levels of the reference fits."""
    table = pd.read_csv(reference_path(name))
    if "mode" in table:
        table["mode"] = pd.Categorical(table["mode"], ["want", "do"])
    if "y" in table:
        return irt.Responses.from_long(table, response="y")
    return irt.Responses.from_wide(table, person="person")


def caches_in(folder: str) -> dict[str, str]:
    """The environment variables that move a new process's compiler caches."""
    return {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}


class Checks:
    """Prints each check as it is made, and ends the script with the number that failed."""

    def __init__(self) -> None:
        self.failed = 0

    def __call__(self, passed: object, description: str) -> None:
        self.failed += not passed
        print(f"{'ok  ' if passed else 'FAIL'} {description}", flush=True)

    def run(self, parts: dict[str, Any]) -> None:
        """Run the parts named on the command line, or all of them."""
        for name in sys.argv[1:] or parts:
            if name not in parts:
                sys.exit(f"Choose from {', '.join(parts)}.")
            parts[name]()
        sys.exit(f"{self.failed} checks failed" if self.failed else 0)
