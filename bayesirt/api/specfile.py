"""Spec files: a model, how to read its data and how to sample it, in TOML."""

import difflib
import inspect
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesirt import datasets
from bayesirt.api import builders
from bayesirt.api.arguments import FORMULAS, ITEM_PARAMETERS
from bayesirt.api.model import Model
from bayesirt.data.files import read_responses
from bayesirt.data.framing import Expected
from bayesirt.data.responses import Responses
from bayesirt.data.tables import read_table, without_lines
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.families import FAMILIES
from bayesirt.formula.expressions import NAME
from bayesirt.model.priors import Prior

_DATASETS = ("bfi", "lsat7", "mixed_birnbaum", "reading_study", "verbal_aggression")
_DATA_FILES = ("path", "person_table", "item_table")
_MIXTURE = ("classes", "membership", "shared")
_BUILDERS = {name: getattr(builders, name) for name in (*FAMILIES, "mixed_format") if hasattr(builders, name)}

# The TOML types that a key takes. The functions behind the other keys check their own.
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_DATA_FILES, "anchors", "dataset", "encoding", "sampler"), (str,)),
    **dict.fromkeys(("items", "columns", "names", "shared"), (list, str)),
    **dict.fromkeys(("item", "response", "answers", "sheet"), (str, int)),
    **dict.fromkeys(
        ("repeated", "correlated", "signed", "exact_anchors", "keep_drifted", "fill", "integrate", "progressbar"),
        (bool,),
    ),
    **dict.fromkeys(("missing", "omitted"), (list, str, int, float)),
    **dict.fromkeys(("person", "reverse"), (list, str, int)),
    "key": (list, dict, str),
    "scores": (list, dict),
    **dict.fromkeys(("families", "traits"), (dict, str)),
}
_TYPE_NAMES = {str: "text", list: "a list", dict: "a table", int: "a number", float: "a number", bool: "true or false"}


def _arguments(*functions: Callable[..., Any]) -> set[str]:
    found = {name for function in functions for name in inspect.signature(function).parameters}
    return found.union(ITEM_PARAMETERS if "parameters" in found else ()) - {"self", "table", "keywords", "parameters"}


def _require_known(where: str, given: Any, known: Iterable[str]) -> None:
    if not isinstance(given, dict):
        raise ModelError(f"{where} must be a table of keys.")
    for key in given.keys() - set(known):
        close = difflib.get_close_matches(key, list(known), 1)
        advice = f"Did you mean {close[0]!r}?" if close else f"It takes {listing(sorted(known), 30)}."
        raise ModelError(f"{where} has the unknown key {key!r}. {advice}")
    for key, value in given.items():
        if type(value) not in _TYPES.get(key, [type(value)]):
            kinds = " or ".join(dict.fromkeys(_TYPE_NAMES[kind] for kind in _TYPES[key]))
            raise ModelError(f"In {where}, {key} must be {kinds}, not {value!r}.")


@dataclass(frozen=True)
class SpecFile:
    """A spec file's checked contents. Paths in it are relative to its own folder."""

    folder: Path
    builder: str
    arguments: dict[str, Any]
    priors: dict[str, Prior]
    data: dict[str, Any]
    fit: dict[str, Any]

    @classmethod
    def read(cls, path: str | Path) -> "SpecFile":
        try:
            found = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot read the spec file {path}: {error}") from error
        builder = found.pop("model", None)
        if not isinstance(builder, str) or builder not in _BUILDERS:
            raise ModelError(f'{path} needs a line such as model = "rasch"; choose from {", ".join(_BUILDERS)}.')
        _require_known(str(path), found, {*_arguments(_BUILDERS[builder]), *_MIXTURE, "fit"})
        if "families" in _arguments(_BUILDERS[builder]) and "families" not in found:
            raise ModelError(f"{path} needs families: a table by item, or the name of an item column.")
        data, fit, priors = (found.pop(name, {}) for name in ("data", "fit", "priors"))
        _require_known(
            "[data]", data, {*_arguments(read_responses, Responses.from_long, Responses.from_wide), "dataset"}
        )
        _require_known("[fit]", fit, _arguments(Model.fit))
        if not isinstance(priors, dict) or not all(
            isinstance(own, dict) and "distribution" in own for own in priors.values()
        ):
            raise ModelError('Each entry of [priors] must be like coef = { distribution = "Normal", sigma = 1 }.')
        return cls(Path(path).parent, builder, found, {key: Prior(**own) for key, own in priors.items()}, data, fit)

    @property
    def files(self) -> list[Path]:
        """The files that the spec names."""
        named = (self.data | self.arguments).items()
        return [self.folder / str(value) for key, value in named if key in (*_DATA_FILES, "anchors")]

    def responses(self, path: str | Path | None = None) -> Responses:
        """The data in the file `path`, or else that which the spec names."""
        keywords: dict[str, Any] = {
            key: self.folder / str(value) if key in _DATA_FILES else value for key, value in self.data.items()
        }
        dataset, own = keywords.pop("dataset", None), keywords.pop("path", None)
        if path or own:
            formulas = " ".join(str(self.arguments.get(name, "")) for name in FORMULAS)
            columns = [name.strip("`") for name in re.findall(NAME, formulas)]
            families = self.arguments.get("families", {})
            columns += (
                [families] if isinstance(families, str) else [k for k, v in families.items() if isinstance(v, dict)]
            )
            columns += [traits] if isinstance(traits := self.arguments.get("traits"), str) else []
            keywords.setdefault("columns", columns)
            return read_responses(path or own, **keywords)
        if dataset not in _DATASETS:
            raise DataError(f"Give a data file, or under [data] a path or a dataset ({', '.join(_DATASETS)}).")
        build = Responses.from_long if "response" in keywords else Responses.from_wide
        _require_known("[data], with a dataset,", keywords, _arguments(build))
        return build(getattr(datasets, dataset)(), **keywords)

    def model(self, data: Responses) -> Model:
        arguments = {key: value for key, value in self.arguments.items() if key not in _MIXTURE}
        if "anchors" in arguments:
            anchors = read_table(self.folder / arguments["anchors"], Expected(labels=("item",)))
            arguments["anchors"] = without_lines(anchors)
        classes = {key: value for key, value in self.arguments.items() if key in _MIXTURE}
        own = {
            key: prior for key, prior in self.priors.items() if classes and key.startswith(("membership", "class_mean"))
        }
        base = _BUILDERS[self.builder](
            data, **arguments, priors={key: self.priors[key] for key in self.priors if key not in own}
        )
        return builders.mixture(base, **classes, priors=own) if classes else base
