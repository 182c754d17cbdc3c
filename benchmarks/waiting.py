"""How long a user waits in a new process, with empty and with warm disk caches.

python -m benchmarks.waiting [OTHER_PYTHON]

OTHER_PYTHON is the interpreter of an environment with another version of the library, which is timed too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import caches_in

FIT = """
import os, time
from unittest import mock
import bayesirt as irt

def build(table):
    data = irt.Responses.from_long(table, response="y")
    return irt.rasch(data, "anger + gender + (1|person)", "btype + situ + mode + (1|item)")

table = irt.datasets.verbal_aggression()
fit = build(table).fit(seed=1, progressbar=False)
fit.coefficients(), fit.variances(), fit.items(), fit.persons()
print(f"  the README's fit, from start to tables: {time.time() - float(os.environ['STARTED']):.1f} s")

start = time.time()
with mock.patch("nutpie.sample", side_effect=SystemExit):
    try:
        build(table[table["person"] > 100]).fit(seed=1, progressbar=False)
    except SystemExit:
        print(f"  a second fit, on other data, starts sampling after {time.time() - start:.2f} s")
"""


def timed(python: str, *arguments: str, **variables: str) -> float:
    """Away from the package's folder, so that each interpreter imports its own version."""
    start, output = time.time(), None if variables else subprocess.DEVNULL
    environment = os.environ | variables | {"STARTED": str(start)}
    subprocess.run([python, *arguments], env=environment, cwd=Path(__file__).parent, check=True, stdout=output)
    return time.time() - start


if __name__ == "__main__":
    for python in (sys.executable, *sys.argv[1:]):
        print(python)
        print(f"import bayesirt: {timed(python, '-c', 'import bayesirt'):.2f} s")
        print(f"bayesirt --help: {timed(python, '-m', 'bayesirt', '--help'):.2f} s")
        with tempfile.TemporaryDirectory() as caches:
            for state in ("cold", "warm"):
                print(state, flush=True)
                timed(python, "-c", FIT, **caches_in(caches))
