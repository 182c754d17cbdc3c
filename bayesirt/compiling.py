"""Compiling with Numba, behind a cache that cannot be stale.

Numba's own cache looks only at the file of the cached function, though the compiled code holds whatever that
function calls. So each module's code is cached in a folder named after its `fingerprint`.
"""

import ast
import gc
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent
_KEPT_SECONDS = 30 * 24 * 3600  # since a folder's last use
_ANY_COUNT = 2**32 - 1  # LLVM's own limit on unrolling
_under_way = threading.Event()  # a compilation, which may start others


def _file_of(module: str) -> Path | None:
    path = _PACKAGE.parent.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


@cache
def _source(file: Path) -> bytes:
    """Read once, as it is imported: a file that changes under a running process is not what that process runs."""
    return file.read_bytes()


@cache
def _imported(file: Path) -> frozenset[Path]:
    """The package's files that a file imports, anywhere in it."""
    modules = []
    for node in ast.walk(ast.parse(_source(file))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return frozenset(own for module in modules if module.startswith("bayesirt.") and (own := _file_of(module)))


@cache
def fingerprint(module: str) -> str:
    """A hash of a module's source, of all the source that it imports from the package, and of the compiler."""
    files, waiting = set[Path](), [Path(str(sys.modules[module].__file__))]
    while waiting:
        if (file := waiting.pop()) not in files:
            files.add(file)
            waiting += _imported(file)
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}".encode())
    # Code compiled with bounds checks, say, must not be taken for the usual.
    digest.update(f"{numba.config.BOUNDSCHECK} {numba.config.OPT}".encode())
    for file in sorted(files):
        digest.update(_source(file))
    return digest.hexdigest()[:20]


@cache
def _cache_root() -> Path | None:
    """Where compiled code is kept, or None where nothing can be written. Code that is long unused is removed."""
    root = Path(numba.config.CACHE_DIR, "bayesirt") if numba.config.CACHE_DIR else user_cache_path("bayesirt")
    try:
        (root := root / "compiled").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        for folder in root.iterdir():
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError:
        return None
    return root


@cache
def _cache_folder(module: str) -> Path | None:
    if (root := _cache_root()) is None:
        return None
    folder = root / fingerprint(module)
    try:
        folder.mkdir(exist_ok=True)
        os.utime(folder)
    except OSError:
        return None
    return folder


@contextmanager
def _cached(function: Callable[..., Any]) -> Iterator[bool]:
    """Point Numba at a function's folder, which it reads as it wraps the function. Gives whether there is one."""
    folder, usual = _cache_folder(function.__module__), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder or usual)
    try:
        yield folder is not None
    finally:
        numba.config.CACHE_DIR = usual


@contextmanager
def _our_settings() -> Iterator[None]:
    """For the length of one compilation, since they would reach all other code in the process.

    Our loops are so short that unrolling makes them slower. And the compiler leaves little garbage, but makes so many
    objects that looking for it takes a tenth of its time.
    """
    with global_compiler_lock, ExitStack() as undo:
        if not _under_way.is_set():
            _under_way.set()
            undo.callback(_under_way.clear)
            llvmlite.binding.set_option("", "-unroll-max-count=1")
            undo.callback(llvmlite.binding.set_option, "", f"-unroll-max-count={_ANY_COUNT}")
            if gc.isenabled():
                gc.disable()
                undo.callback(gc.enable)
        yield


def jit(function: Any = None, *, fastmath: bool | set[str] = False, **options: Any) -> Any:
    """`numba.njit`. `fastmath` is always set, since else the flags of whichever caller compiles first apply."""
    if function is None:
        return partial(jit, fastmath=fastmath, **options)
    with _cached(function) as is_cached:
        options |= {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
        dispatcher = numba.njit(function, cache=is_cached, fastmath=fastmath, **options)
    compile_for = dispatcher.compile

    @_our_settings()
    def compile_once(argument_types: tuple[Any, ...]) -> Any:
        """Numba would else compile a function anew for each whole number that a caller spells out."""
        return compile_for(tuple(map(numba.types.unliteral, argument_types)))

    dispatcher.compile = compile_once
    return dispatcher


# For loops over finite numbers only: these flags let the compiler assume that there is no NaN.
fast = partial(jit, fastmath={"nnan", "nsz", "arcp", "contract", "reassoc"})
# For inner loops that allocate nothing. Numba would else count references to each array, atomically, in every pass.
inner = partial(fast, _nrt=False)
# For a function that returns views, which must count references as its caller does.
view = partial(fast, inline="always")


def c_function(signature: Any, function: Callable[..., Any]) -> Any:
    """`numba.cfunc`, cached as `jit` is."""
    with _cached(function) as is_cached, _our_settings():
        return numba.cfunc(signature, cache=is_cached, fastmath=False, error_model="numpy")(function)
