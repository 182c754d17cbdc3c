"""A fit as one netCDF file: ArviZ's groups, and a group `bayesirt` with the data and the model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt import naming
from bayesirt.data.assemble import Layout
from bayesirt.data.coding import Coding, Scale
from bayesirt.data.responses import Responses
from bayesirt.design.build import build_design
from bayesirt.errors import DataError
from bayesirt.inference.diagnostics import Diagnosis
from bayesirt.inference.run import Record
from bayesirt.posterior.posterior import Posterior
from bayesirt.storage.atomic import replacing
from bayesirt.storage.plain import decode, encode, spec_from_json, spec_to_json

FORMAT_VERSION = 1
_LEVELS = ("person", "item", "response")
_ENGINE: Final = "h5netcdf"


class _Arrays(dict[str, tuple[str, np.ndarray]]):
    """Columns go here under numbers, since users' names may not suit netCDF."""

    def add(self, dim: str, column: Any) -> dict[str, Any]:
        name, values = f"column_{len(self)}", pd.Series(column).array
        if pd.api.types.is_numeric_dtype(values):
            self[name] = dim, np.asarray(values)
            return {"array": name}
        coded = pd.Categorical(values)
        self[name] = dim, coded.codes
        return {"array": name, "levels": encode(coded.categories), "ordered": coded.ordered}


def _column(group: xr.Dataset, entry: dict[str, Any]) -> Any:
    array = group[entry["array"]].to_numpy()
    return pd.Categorical.from_codes(array, decode(entry["levels"]), entry["ordered"]) if "levels" in entry else array


def _own_group(posterior: Posterior, diagnosis: Diagnosis) -> xr.Dataset:
    data, arrays = posterior.design.data, _Arrays()
    tables = {level: getattr(data, f"{level}_table") for level in _LEVELS}
    rows = data.source_rows.map(str) if data.source_rows.nlevels > 1 else data.source_rows
    document = {
        "spec": spec_to_json(posterior.design.spec),
        "record": encode(asdict(posterior.record)),
        "diagnosis": encode(vars(diagnosis)),
        "persons": encode(data.persons),
        "items": encode(data.items),
        "tables": {level: {name: arrays.add(level, table[name]) for name in table} for level, table in tables.items()},
        "responses": {name: arrays.add("response", getattr(data, name)) for name in ("person", "item", "score")},
        "source_rows": arrays.add("response", rows),
        "options": None if data.options is None else arrays.add("response", data.options),
        "n_missing": data.n_missing,
        "layout": encode(asdict(data.layout)),
        "coding": encode(asdict(data.coding)),
    }
    arrays["json"] = "byte", np.frombuffer(json.dumps(document, allow_nan=False).encode(), np.uint8)
    return xr.Dataset(arrays, attrs={"format_version": FORMAT_VERSION})


def save(posterior: Posterior, diagnosis: Diagnosis, tree: xr.DataTree, path: str | Path) -> None:
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    groups["bayesirt"] = _own_group(posterior, diagnosis)
    for name, group in groups.items():
        # ArviZ sees such labels as text; the labels themselves are in the JSON.
        groups[name] = group.assign_coords(
            {
                dim: [str(label) for label in own.values]
                for dim, own in group.coords.items()
                if own.dtype.kind not in "iuf"
            }
        )
    # Checksums make a damaged file fail to load, rather than give other numbers.
    encoding = {
        f"/{name}": {variable: {"fletcher32": True, "zlib": name == "bayesirt"} for variable in group.data_vars}
        for name, group in groups.items()
    }
    with replacing(path) as draft:
        xr.DataTree.from_dict(groups).to_netcdf(draft, engine=_ENGINE, encoding=encoding)


def load(path: str | Path) -> tuple[Posterior, Diagnosis]:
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
            return _restored(tree)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # HDF5 and JSON each fail in ways of their own
        raise DataError(f"{path} is damaged, or is not a fit saved by bayesirt: {error}") from error


def _restored(tree: xr.DataTree) -> tuple[Posterior, Diagnosis]:
    group = tree["bayesirt"].to_dataset().load()
    document = json.loads(group["json"].to_numpy().tobytes())
    arrays = {name: _column(group, entry) for name, entry in document["responses"].items()}
    indexes = {
        "person": decode(document["persons"]),
        "item": decode(document["items"]),
        "response": range(len(arrays["score"])),
    }
    if not all(0 <= arrays[role].min() <= arrays[role].max() < len(indexes[role]) for role in ("person", "item")):
        raise ValueError("its responses name persons or items that it does not hold")
    coding = decode(document["coding"])
    data = Responses(
        **arrays,
        **{
            f"{level}_table": pd.DataFrame(
                {name: _column(group, entry) for name, entry in columns.items()}, indexes[level]
            )
            for level, columns in document["tables"].items()
        },
        source_rows=pd.Index(_column(group, document["source_rows"])),
        options=document["options"] and _column(group, document["options"]),
        n_missing=document["n_missing"],
        layout=Layout(**decode(document["layout"])),
        coding=Coding(**coding | {"scales": {item: Scale(**scale) for item, scale in coding["scales"].items()}}),
    )
    design, statistics = (
        build_design(spec_from_json(document["spec"]), data),
        tree["sample_stats"].to_dataset().load(),
    )
    values = naming.unnamed(
        design, {str(name): own for name, own in tree["posterior"].data_vars.items()}, statistics["energy"].shape
    )
    return Posterior(design, values, statistics, Record(**decode(document["record"]))), Diagnosis(
        **decode(document["diagnosis"])
    )
