"""Format 1, rewritten as format 2.

Format 1 left some things for the loader to work out again: the default priors, the anchors' meaning and the
items' full scales. The rules that it relied on are therefore frozen here.
"""

from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.codes import as_code, folded
from bayesirt.families.base import Widths
from bayesirt.model.priors import Defaults, Prior
from bayesirt.storage.format_2 import Arrays, Document
from bayesirt.storage.plain import decode, encode

DEFAULTS = Defaults(
    formulas={
        "ability": Widths(0.0, 3.0, 3.0, 1.5),
        "easiness": Widths(0.0, 3.0, 3.0, 1.5),
        "discrimination": Widths(0.0, 1.0, 1.0, 0.5),
        "guessing": Widths(-1.4, 0.5, 1.0, 0.5),
        "membership": Widths(0.0, 1.0, 2.5, 1.0),
        "spread": Widths(0.0, 0.5, 0.5, 0.5),
    },
    correlation=Prior("LKJ", eta=2),
    fixed_person=Prior("Normal", mu=0, sigma=3),
    class_mean=Prior("Normal", mu=0, sigma=1.5),
    later_sd=Prior("Constant", value=1),
    series={"log gap between steps": {"prior_sd": 1.0, "max_total": None}, "gap between steps": {"prior_sd": 3.0}},
)
_FORMULAS = ("ability", "easiness", "discrimination", "guessing", "spread", "membership")
_ORDINAL = ("graded", "partial_credit", "rating_scale")


def upgraded(old: Document, arrays: Arrays) -> Document:
    """The same fit as a document of format 2, but for its resolved priors, which follow from `DEFAULTS`."""
    spec, items = old["spec"], decode(old["items"])
    anchors, guessing = _anchors(spec, items), decode(spec["fixed_guessing"])
    guessing = guessing.reindex(items) if isinstance(guessing, pd.Series) else guessing
    record, diagnosis = decode(old["record"]), decode(old["diagnosis"])
    return {
        "data": _data(old, arrays, _sizes(old, items, anchors)),
        "model": {
            "families": spec["model"],
            "formulas": {name: text for name, text in spec.items() if name in _FORMULAS},
            "classes": spec["classes"],
            "shared": spec["shared"],
            "fixed": {} if guessing is None else {"guessing": encode(guessing)},
            "anchors": encode(anchors),
            "given_priors": spec["priors"],
            "resolved_priors": {},
        },
        # Only one release wrote this format, and it did not record the other packages.
        "record": record | {"options": {}, "versions": {"bayesirt": "0.1.0"}, "extension": None},
        "added": {"dims": {}, "labels": {}},
        "diagnosis": diagnosis | {name: encode(diagnosis[name]) for name in ("table", "bfmi")},
    }


def _anchors(spec: Document, items: pd.Index) -> pd.DataFrame | None:
    """The columns that the fit read, from the user's whole table."""
    if (table := decode(spec["anchors"])) is None:
        return None
    table = table[table.index.isin(items)].filter(regex=r"^(easiness(_\d+)?|difficulty|discrimination|guessing)$")
    n_steps = max([1, *(int(name.split("_")[1]) for name in table.filter(like="_"))])
    steps, labels = ([f"{name}_{k}" for k in range(1, n_steps + 1)] for name in ("easiness", "category"))
    table = table.astype(float).reindex(
        columns=["easiness", "difficulty", *steps, "discrimination", "guessing", *labels]
    )
    slope = table["discrimination"] if "discrimination" in spec else 1.0
    table["easiness_1"] = table["easiness_1"].fillna(table["easiness"].fillna(-table["difficulty"] * slope))
    return table.drop(columns=["easiness", "difficulty"])


def _sizes(old: Document, items: pd.Index, anchors: pd.DataFrame | None) -> list[int]:
    """Each item's number of categories. A shared or anchored scale could go on above the item's own."""
    builder, scales = old["spec"]["model"], decode(old["coding"])["scales"]
    sizes = np.array([len(scales[item]["labels"]) for item in items.tolist()])
    if builder == "rating_scale":
        sizes[(sizes > 2) & [not scales[item]["declared"] for item in items.tolist()]] = sizes.max()
    if anchors is not None and builder in _ORDINAL:
        sizes = np.maximum(sizes, anchors.filter(like="easiness_").reindex(items).notna().sum(axis=1) + 1)
    return sizes.tolist()


def _data(old: Document, arrays: Arrays, sizes: list[int]) -> Document:
    coding, items = decode(old["coding"]), decode(old["items"]).tolist()
    entries = [_item(coding, item, size) for item, size in zip(items, sizes, strict=True)]
    unanswered = {name: [as_code(code) for code in coding[name] if code is not None] for name in ("missing", "omitted")}
    codes, options = _codes(old, arrays, entries), set[Any]()
    if codes is not None and coding["key"]:
        options = {*codes.categories}.union(*coding["key"].values()).difference(*unanswered.values())
    return {
        "persons": old["persons"],
        "items": old["items"],
        "covariates": old["tables"],
        **old["responses"],
        "codes": None
        if codes is None
        else arrays.write("response", codes.codes) | {"codes": encode([*codes.categories])},
        "source_rows": old["source_rows"],
        "missing_codes": [],
        "n_missing": old["n_missing"],
        "layout": {name: encode(value) for name, value in decode(old["layout"]).items()} | {"file": None},
        "codebook": {
            "items": entries,
            "options": encode(list(map(folded, options))),
            **{name: encode(own) for name, own in unanswered.items()},
            "states_reverse": bool(coding["reverse"]),
        },
    }


def _item(coding: Document, item: Any, size: int) -> Document:
    """One item's entry in the codebook."""
    old, is_reversed = coding["scales"][item], item in coding["reverse"]
    labels, scores = list(old["labels"]), {as_code(code): score for code, score in old["scores"].items()}
    top = labels[-1]
    for k in range(1, size - len(labels) + 1):
        labels.append(top + k if isinstance(top, int) else f"{top}+{k}")
        scores.setdefault(labels[-1], len(labels) - 1)
    key = coding["key"].get(item)
    scale = {"labels": encode(labels), "scores": encode(scores), "stated": old["declared"], "keyed": key is not None}
    scale["nominal"] = False
    stated = scale | {"reversed": False}
    if is_reversed:
        stated |= {"labels": encode(labels[::-1]), "scores": encode({code: size - 1 - k for code, k in scores.items()})}
    return {
        "scale": scale | {"reversed": is_reversed},
        "stated_scale": stated if old["declared"] and key is None else None,
        "key": encode(None if key is None else tuple(key)),
        "reverse": is_reversed,
    }


def _codes(old: Document, arrays: Arrays, entries: list[Document]) -> pd.Categorical | None:
    """The responses' codes. Only a key's were kept; the others get the first code that has their score."""
    if old["options"] is not None:
        options = arrays.read(old["options"])
        cells = np.fromiter(map(as_code, options.categories), dtype=object)[options.codes]
    else:
        firsts = [{k: code for code, k in reversed(decode(own["scale"]["scores"]).items())} for own in entries]
        width = max(max(own) for own in firsts) + 1
        table = np.array([[own.get(k) for k in range(width + 1)] for own in firsts], dtype=object)
        cells = table[arrays.read(old["responses"]["item"]), np.minimum(arrays.read(old["responses"]["score"]), width)]
    positions, codes = pd.factorize(cells)
    # A score may have no code at all: one that was simulated, or 0 where only omissions got it.
    return None if (positions < 0).any() else pd.Categorical.from_codes(positions, pd.Index(codes, dtype=object))
