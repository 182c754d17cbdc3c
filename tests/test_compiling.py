"""Compiled code is never stale, and does not depend on where or in which order it is compiled."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytensor
import pytest
from numba.core.dispatcher import Dispatcher

import bayesirt as irt
from bayesirt import compiling
from tests.helpers import responses

PACKAGE = Path(irt.__file__).parent


@pytest.fixture
def run(tmp_path):
    """Runs a function in a copy of the package. It is in one file, and calls what another file holds."""
    (tmp_path / "bayesirt").mkdir()
    for name in ("__init__.py", "errors.py", "home.py", "release.py", "compiling.py"):
        shutil.copy(PACKAGE / name, tmp_path / "bayesirt")
    head = "from bayesirt.compiling import jit\n"
    (tmp_path / "bayesirt/outer.py").write_text(f"{head}from bayesirt.inner import g\n@jit\ndef f(): return g()\n")
    (tmp_path / "bayesirt/inner.py").write_text(f"{head}from bayesirt.constant import N\n@jit\ndef g(): return N\n")

    def run(number, cache=tmp_path / "cache", before=""):
        (tmp_path / "bayesirt/constant.py").write_text(f"N = {number}\n")
        code = f"{before}\nfrom bayesirt.outer import f; print(f(), len(f.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        found = subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, env=environment, capture_output=True)
        return tuple(map(int, found.stdout.split())) or found.stderr.decode()

    return run


def test_a_change_behind_a_cached_function_is_noticed(run):
    assert [run(1), run(1), run(2)] == [(1, 0), (1, 1), (2, 0)]
    assert run(2, before="import llvmlite, numba; llvmlite.__version__ += '.1'") == (2, 0)


def test_without_a_place_to_write_nothing_is_cached(run, tmp_path):
    (tmp_path / "file").touch()
    assert run(1, cache=tmp_path / "file" / "cache") == (1, 0)
    assert not list(tmp_path.rglob("*.nbi"))


def test_pytensor_is_lent_a_folder_where_home_has_none(tmp_path):
    code = "import bayesirt, pytensor.link.numba.cache as cache; print(cache.NUMBA_CACHE_PATH)"
    environment = os.environ | {"HOME": str(tmp_path / "absent"), "TMPDIR": str(tmp_path), "PYTENSOR_FLAGS": ""}
    found = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert found.stdout.startswith(str(tmp_path / "pytensor-"))
    assert not list(tmp_path.iterdir())


def test_every_compiled_function_has_its_own_flags_and_a_keyed_cache():
    modules = [m.name for m in pkgutil.walk_packages([str(PACKAGE)], "bayesirt.") if m.name != "bayesirt.__main__"]
    found = {
        own for name in modules for own in vars(importlib.import_module(name)).values() if isinstance(own, Dispatcher)
    }
    assert len(found) > 20
    for function in found:
        assert "fastmath" in function.targetoptions
        assert compiling.fingerprint(function.__module__) in function.stats.cache_path


def test_single_precision_is_refused_clearly(base):
    model = irt.rasch(responses(base))
    with pytensor.config.change_flags(floatX="float32"):
        for call in (model.fit, model.to_pymc, lambda: model.fit(integrate=False)):
            with pytest.raises(irt.ModelError, match="floatX is float32"):
                call()
