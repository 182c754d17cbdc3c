"""A fit as one netCDF file: ArviZ's groups, and a group `bayesirt` with the data and the model."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.errors import DataError
from bayesirt.model import naming
from bayesirt.model.build import build_design
from bayesirt.model.design import Design
from bayesirt.results.draws import Draws
from bayesirt.sampling.run import Sampled
from bayesirt.storage import format_1, format_2
from bayesirt.storage.atomic import write_file
from bayesirt.storage.format_2 import Arrays, Document

FORMAT_VERSION = 2
_ENGINE: Final = "h5netcdf"
# A derived variable is there for other programs, so one with more numbers than this is stored with fewer digits.
_MAX_EXACT = 500_000
# The residuals of integrated persons follow from the other draws and the seed. Up to so many are stored all the same,
# since PyMC's predictive sampling on a file opened by plain ArviZ would else draw them from the prior.
_MAX_RESIDUALS = 10_000_000
# The easiness coefficients as they were sampled. Undoing the shift of the reported ones would lose their last digit.
_CENTRED = "centred_easiness_coef"


def _inputs(design: Design, arrays: Arrays) -> Document:
    return {"data": format_2.write_data(design.data, arrays), "model": format_2.write_model(design)}


def fingerprint(design: Design) -> str:
    """A hash of a model with its data, whatever a fit went on to find of its anchors."""
    arrays, design = Arrays(), replace(design, spec=design.spec.as_stated())
    digest = hashlib.sha256(json.dumps(_inputs(design, arrays)).encode())
    for array in arrays.variables.values():
        digest.update(array.to_numpy().tobytes())
    return digest.hexdigest()


def _own_group(draws: Draws) -> xr.Dataset:
    arrays = Arrays()
    document = _inputs(draws.design, arrays) | {
        "record": format_2.write_record(draws.record),
        "diagnosis": format_2.write_diagnosis(draws.diagnosis),
        "added": format_2.write_added(draws.extra),
    }
    variables = arrays.variables | {
        "json": ("byte", np.frombuffer(json.dumps(document, allow_nan=False).encode(), np.uint8))
    }
    if np.any(naming.intercept_shift(draws.design, draws.values)):
        variables[_CENTRED] = ("chain", "draw", "class", "term"), draws.values[naming.SHIFTED]
    return xr.Dataset(variables, attrs={"format_version": FORMAT_VERSION})


def _with_text_labels(group: xr.Dataset) -> xr.Dataset:
    """Labels that are no numbers as text that HDF5 can hold. The labels themselves are in the JSON."""

    def text(label: Any) -> str:
        return str(label).encode(errors="backslashreplace").decode().replace("\0", "\\0")

    labels = {}
    for name, coordinate in group.coords.items():
        if coordinate.dtype.kind not in "iuf":
            at, distinct = pd.factorize(coordinate.to_numpy())
            labels[name] = coordinate.dims, np.array(list(map(text, distinct)), dtype=object)[at]
    return group.assign_coords(labels)


def _of_persons(design: Design) -> list[str]:
    """The names in the draws of the persons' effects."""
    return [name for effects in design.latent.effects for name in (effects.name, f"{effects.prefix}_raw")]


def _compacted(variable: xr.DataArray, is_derived: bool, is_of_persons: bool) -> tuple[xr.DataArray, dict[str, Any]]:
    """A variable of the draws as it is stored, with its encoding."""
    values = variable.to_numpy()
    if values.size <= _MAX_EXACT:
        return variable, {}
    if is_of_persons and is_derived and np.isfinite(low := values.min()) and (high := values.max()) > low:
        # Packed by netCDF's own convention, which xarray undoes. It is done here a chain at a time, to save memory.
        middle, step = (low + high) / 2, (high - low) / 65_000
        packed = np.stack([np.rint((chain - middle) / step).astype(np.int16) for chain in values])
        return variable.copy(data=packed).assign_attrs(add_offset=middle, scale_factor=step), {}
    is_single = is_derived or all(np.array_equal(chain, chain.astype(np.float32)) for chain in values)
    return variable, {"dtype": "float32"} if is_single else {}


def _without_repeats(group: xr.Dataset, draws: Draws) -> xr.Dataset:
    """A group of draws, without the integrated persons' residuals if they are many."""
    if draws.sampled_persons is not None:
        return group
    return group.drop_vars(
        [name for name in _of_persons(draws.design) if name in group and group[name].size > _MAX_RESIDUALS]
    )


def save(draws: Draws, tree: xr.DataTree, path: str | Path) -> None:
    groups = {name: _with_text_labels(group.to_dataset()) for name, group in tree.children.items()}
    groups["bayesirt"] = _own_group(draws)
    sampled = {*draws.values, *(draws.sampled_persons or ()), *draws.extra}
    encoding: dict[str, dict[str, dict[str, Any]]] = {}
    for name, group in groups.items():
        holds_draws = name.startswith("posterior")
        group = _without_repeats(group, draws) if holds_draws else group
        encoding[f"/{name}"] = {}
        for key, variable in list(group.data_vars.items()):
            settings: dict[str, Any] = {"zlib": name != "sample_stats"}
            if holds_draws:
                group[key], settings = _compacted(
                    variable, key not in sampled, key in ("ability", *_of_persons(draws.design))
                )
            # Checksums make a damaged file fail to load, rather than give other numbers.
            encoding[f"/{name}"][str(key)] = settings | {"fletcher32": True}
        groups[name] = group
    for key, labels in groups["observed_data"].coords.items():
        # Each response's person and item repeat, and as characters they compress to almost nothing.
        encoding["/observed_data"][str(key)] = {"zlib": True} | ({"dtype": "S1"} if labels.dtype == object else {})
    # HDF5 builds the file in memory, because a write that fails inside it can crash the process.
    write_file(path, xr.DataTree.from_dict(groups).to_netcdf(engine=_ENGINE, encoding=encoding))


@contextmanager
def _opened(path: str | Path) -> Iterator[xr.DataTree]:
    if not Path(path).is_file():
        raise DataError(f"There is no file {path}.")
    try:
        with xr.open_datatree(Path(path), engine=_ENGINE) as tree:
            if "bayesirt" not in tree.children:
                raise DataError(f"{path} is a netCDF file, but not a fit saved by bayesirt.")
            if (version := tree["bayesirt"].attrs["format_version"]) > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {version}, newer than this release reads. Upgrade bayesirt."
                )
            yield tree
    except (DataError, MemoryError):
        raise
    except Exception as error:  # HDF5 and JSON each fail in ways of their own
        raise DataError(f"{path} is damaged, or is not a fit saved by bayesirt: {error}") from error


def load(path: str | Path) -> Draws:
    with _opened(path) as tree:
        group = tree["bayesirt"].to_dataset().load()
        document, arrays = json.loads(group["json"].to_numpy().tobytes()), Arrays(group)
        is_format_1 = group.attrs["format_version"] == 1
        document = format_1.upgraded(document, arrays) if is_format_1 else document
        spec, record = format_2.read_model(document["model"]), format_2.read_record(document["record"])
        spec = replace(spec, defaults=format_1.DEFAULTS) if is_format_1 else spec
        design = build_design(spec, format_2.read_data(document["data"], arrays))

        statistics = tree["sample_stats"].to_dataset().load()
        # All are read, so that damage anywhere in the file is found now and not by whoever opens it next.
        stored = {str(name): variable.to_numpy() for name, variable in tree["posterior"].data_vars.items()}
        if not is_format_1 and (record.path == "integrated" or design.classes > 1):
            # The persons' effects may have been rounded, and are drawn again exactly.
            stored = {name: value for name, value in stored.items() if name not in design.latent.variables}
        values = naming.unnamed(design, stored, statistics["energy"].shape)
        if _CENTRED in group:
            values[naming.SHIFTED] = group[_CENTRED].to_numpy()
        diagnosis, extra = (
            format_2.read_diagnosis(document["diagnosis"]),
            format_2.read_added(document["added"], stored),
        )
        return Draws.of(design, Sampled(values, statistics, record, diagnosis, extra))
