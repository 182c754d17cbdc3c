"""Format 2 of a saved fit: a JSON document, and the arrays that it points to.

Every key is spelled out here, so that renaming a field of a class cannot change the format.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.codebook import Codebook
from bayesirt.data.codes import Rules, Scale
from bayesirt.data.layouts import FileLayout, TableLayout
from bayesirt.data.responses import Responses
from bayesirt.model.design import Design
from bayesirt.model.priors import DEFAULTS, Prior
from bayesirt.model.spec import Spec
from bayesirt.sampling.diagnostics import Diagnosis
from bayesirt.sampling.record import Drift, Record
from bayesirt.storage.plain import decode, encode

type Document = dict[str, Any]


class Arrays:
    """Columns, kept under numbers since users' names may not suit netCDF."""

    def __init__(self, group: xr.Dataset | None = None) -> None:
        self.variables: dict[Any, Any] = {} if group is None else dict(group.variables)

    def write(self, dim: str, column: Any) -> Document:
        name, values = f"column_{len(self.variables)}", pd.Series(column).array
        if pd.api.types.is_any_real_numeric_dtype(values) and not isinstance(values, pd.Categorical):
            self.variables[name] = xr.Variable(dim, np.asarray(values))
            return {"array": name}
        coded = values if isinstance(values, pd.Categorical) else pd.Categorical.from_codes(*pd.factorize(values))
        self.variables[name] = xr.Variable(dim, coded.codes)
        return {"array": name, "levels": encode(coded.categories), "ordered": bool(coded.ordered)}

    def read(self, entry: Document) -> Any:
        array = self.variables[entry["array"]].to_numpy()
        return (
            pd.Categorical.from_codes(array, decode(entry["levels"]), entry["ordered"]) if "levels" in entry else array
        )


# The data


def write_data(data: Responses, arrays: Arrays) -> Document:
    tables = {"person": data.person_table, "item": data.item_table, "response": data.response_table}
    codes = None
    if data.codes is not None:
        codes = arrays.write("response", data.codes.codes) | {"codes": encode(data.codes.categories.tolist())}
    return {
        "persons": encode(data.persons),
        "items": encode(data.items),
        "covariates": {level: {name: arrays.write(level, own[name]) for name in own} for level, own in tables.items()},
        "person": arrays.write("response", data.person),
        "item": arrays.write("response", data.item),
        "score": arrays.write("response", data.score),
        "codes": codes,
        "source_rows": arrays.write("response", data.source_rows.to_flat_index()),
        "missing_codes": encode(list(data.missing_codes)),
        "n_missing": data.n_missing,
        "layout": _write_layout(data.layout),
        "codebook": _write_codebook(data.codebook, data.items),
    }


def read_data(document: Document, arrays: Arrays) -> Responses:
    person, item, score = (arrays.read(document[name]) for name in ("person", "item", "score"))
    persons, items = decode(document["persons"]), decode(document["items"])
    if not (0 <= person.min() <= person.max() < len(persons) and 0 <= item.min() <= item.max() < len(items)):
        raise ValueError("its responses name persons or items that it does not hold")
    codebook = _read_codebook(document["codebook"], items)
    sizes = np.array([len(scale.labels) for scale in codebook.scales.values()])
    if not ((score >= 0) & (score < sizes[item])).all():
        raise ValueError("its scores lie outside their items' categories")

    def table(level: str, index: Any) -> pd.DataFrame:
        return pd.DataFrame({name: arrays.read(entry) for name, entry in document["covariates"][level].items()}, index)

    codes = document["codes"]
    return Responses(
        person=person,
        item=item,
        score=score,
        person_table=table("person", persons),
        item_table=table("item", items),
        response_table=table("response", range(len(score))),
        source_rows=pd.Index(arrays.read(document["source_rows"])),
        codes=codes and pd.Categorical.from_codes(arrays.read(codes), pd.Index(decode(codes["codes"]), dtype=object)),
        missing_codes=tuple(decode(document["missing_codes"])),
        n_missing=document["n_missing"],
        layout=_read_layout(document["layout"]),
        codebook=codebook,
    )


def _write_layout(layout: TableLayout) -> Document:
    file = layout.file
    return {
        "person": encode(layout.person),
        "item": encode(layout.item),
        "response": encode(layout.response),
        "repeated": bool(layout.repeated),
        "file": {
            "sep": file.sep,
            "decimal": file.decimal,
            "header": encode(file.header),
            "names": encode(file.names),
            "skiprows": encode(file.skiprows),
            "skipfooter": encode(file.skipfooter),
            "fill": file.fill,
            "positions": encode(file.positions),
            "answers": encode(file.answers),
            "answer_items": encode(file.answer_items),
        },
    }


def _read_layout(document: Document) -> TableLayout:
    file = document["file"]
    return TableLayout(
        person=decode(document["person"]),
        item=decode(document["item"]),
        response=decode(document["response"]),
        repeated=document["repeated"],
        file=FileLayout()
        if file is None
        else FileLayout(
            sep=file["sep"],
            decimal=file["decimal"],
            header=file["header"],
            names=decode(file["names"]),
            skiprows=decode(file["skiprows"]),
            skipfooter=file["skipfooter"],
            fill=file["fill"],
            positions=decode(file["positions"]),
            answers=decode(file["answers"]),
            answer_items=decode(file["answer_items"]),
        ),
    )


def _write_codebook(codebook: Codebook, items: pd.Index) -> Document:
    """An entry for each item, in order. The keyed items share their options."""
    rules, scales = codebook.rules, [codebook.scales[item] for item in items.tolist()]
    options = next((scale.options for scale in scales if scale.options is not None), frozenset())
    entries = [
        {
            "scale": _write_scale(scale),
            "stated_scale": _write_scale(rules.scores[item]) if item in rules.scores else None,
            "key": encode(rules.key.get(item)),
            "reverse": item in rules.reverse,
        }
        for item, scale in zip(items.tolist(), scales, strict=True)
    ]
    return {
        "items": entries,
        "options": encode(sorted(options, key=repr)),
        "missing": encode(list(rules.missing)),
        "omitted": encode(list(rules.omitted)),
        "states_reverse": rules.states_reverse,
    }


def _read_codebook(document: Document, items: pd.Index) -> Codebook:
    entries = dict(zip(items.tolist(), document["items"], strict=True))
    options = frozenset(decode(document["options"]))
    rules = Rules(
        scores={
            item: _read_scale(own["stated_scale"], options) for item, own in entries.items() if own["stated_scale"]
        },
        key={item: decode(own["key"]) for item, own in entries.items() if own["key"]},
        reverse=frozenset(item for item, own in entries.items() if own["reverse"]),
        missing=tuple(decode(document["missing"])),
        omitted=tuple(decode(document["omitted"])),
        states_reverse=document["states_reverse"],
    )
    return Codebook(rules, {item: _read_scale(own["scale"], options) for item, own in entries.items()})


def _write_scale(scale: Scale) -> Document:
    return {
        "labels": encode(list(scale.labels)),
        "scores": encode(scale.scores),
        "stated": scale.is_stated,
        "reversed": scale.is_reversed,
        "keyed": scale.options is not None,
        "nominal": scale.is_nominal,
    }


def _read_scale(document: Document, options: frozenset[Any]) -> Scale:
    return Scale(
        labels=tuple(decode(document["labels"])),
        scores=decode(document["scores"]),
        is_stated=document["stated"],
        is_reversed=document["reversed"],
        options=options if document["keyed"] else None,
        is_nominal=document["nominal"],
    )


# The model


def write_model(design: Design) -> Document:
    spec = design.spec
    return {
        "families": encode(spec.families),
        "formulas": dict(spec.formulas),
        "traits": spec.traits and [[encode(name), encode(list(items))] for name, items in spec.traits.items()],
        "correlated": spec.correlated,
        "signed": spec.signed,
        "classes": spec.classes,
        "shared": list(spec.shared),
        "fixed": {name: encode(value) for name, value in spec.fixed.items()},
        "anchors": encode(spec.anchors),
        "exact_anchors": spec.exact_anchors,
        "keep_drifted": spec.keep_drifted,
        "freed": encode(spec.freed),
        "slope_ratios": encode(spec.slope_ratios),
        "given_priors": {key: _write_prior(prior) for key, prior in spec.priors.items()},
        "resolved_priors": {key: _write_prior(prior) for key, prior in design.priors.items()},
    }


def read_model(document: Document) -> Spec:
    given, resolved = (
        {key: Prior(**prior) for key, prior in document[name].items()} for name in ("given_priors", "resolved_priors")
    )
    return Spec(
        families=decode(document["families"]),
        formulas=document["formulas"],
        priors=given,
        fixed={name: decode(value) for name, value in document["fixed"].items()},
        anchors=decode(document["anchors"]),
        # A file without these keys is from when all anchors were held exactly.
        exact_anchors=document.get("exact_anchors", document["anchors"] is not None),
        keep_drifted=document.get("keep_drifted", False),
        freed=tuple(decode(document.get("freed", []))),
        slope_ratios=decode(document.get("slope_ratios")),
        traits={decode(name): tuple(decode(items)) for name, items in document.get("traits") or ()} or None,
        correlated=document.get("correlated", True),
        signed=document.get("signed", False),
        classes=document["classes"],
        shared=tuple(document["shared"]),
        defaults=replace(DEFAULTS, recorded=resolved),
    )


def _write_prior(prior: Prior) -> Document:
    return {"distribution": prior.distribution, **prior.parameters}


# The run


def write_record(record: Record) -> Document:
    return {
        "path": record.path,
        "reason": record.reason,
        "seed": record.seed,
        "sampler": record.sampler,
        "tune": record.tune,
        "target_accept": float(record.target_accept),
        "seconds": record.seconds,
        "finished": record.finished,
        "notes": list(record.notes),
        "options": {name: encode(value) for name, value in record.options.items()},
        "versions": record.versions,
        "extension": record.extension,
        "drift": record.drift and {"table": encode(record.drift.table), "doubts": list(record.drift.doubts)},
    }


def read_record(document: Document) -> Record:
    drift = document.get("drift")
    return Record(
        path=document["path"],
        reason=document["reason"],
        seed=document["seed"],
        sampler=document["sampler"],
        tune=document["tune"],
        target_accept=document["target_accept"],
        seconds=document["seconds"],
        finished=document["finished"],
        notes=tuple(document["notes"]),
        options=document["options"],
        versions=document["versions"],
        extension=document["extension"],
        drift=drift and Drift(decode(drift["table"]), tuple(drift["doubts"])),
    )


def write_added(extra: xr.Dataset) -> Document:
    """The dimensions and labels of the variables that a user added. Their draws are in the group `posterior`."""
    return {
        "dims": {name: list(variable.dims) for name, variable in extra.items()},
        "labels": {dim: encode(labels) for dim, labels in extra.indexes.items()},
    }


def read_added(document: Document, draws: dict[str, np.ndarray]) -> xr.Dataset:
    variables = {name: (dims, draws[name]) for name, dims in document["dims"].items()}
    return xr.Dataset(variables, {dim: decode(labels).to_numpy() for dim, labels in document["labels"].items()})


def write_diagnosis(diagnosis: Diagnosis) -> Document:
    return {
        "problems": diagnosis.problems,
        "notes": diagnosis.notes,
        "table": encode(diagnosis.table),
        "divergences": diagnosis.divergences,
        "saturated": diagnosis.saturated,
        "bfmi": encode(diagnosis.bfmi),
    }


def read_diagnosis(document: Document) -> Diagnosis:
    return Diagnosis(
        problems=document["problems"],
        notes=document["notes"],
        table=decode(document["table"]),
        divergences=document["divergences"],
        saturated=document["saturated"],
        bfmi=decode(document["bfmi"]),
    )
