"""mirt's fits with several traits, as models and parameters of ours."""

from typing import Any

import numpy as np
import pandas as pd

import bayesirt as irt
from bayesirt.errors import silenced
from benchmarks.common import real_data, reference

MODELS = (
    "simulated_bifactor",
    "pisa2009_read_bifactor",
    "verbagg_bifactor",
    "pisa2009_read_testlet",
    "verbagg_two_traits",
    "bfi_ae_exploratory",
)


def item_table(name: str, part: str = "estimate") -> pd.DataFrame:
    items = reference(name)["items"]
    return pd.DataFrame(
        {item: {key: its[part] for key, its in entry.items()} for item, entry in items.items()}, dtype=float
    ).T


def slopes(name: str, part: str = "estimate") -> pd.DataFrame:
    """By item and trait, and blank where there is none."""
    table = item_table(name, part)
    if "s" not in table:
        return table.filter(regex="^a").mask(item_table(name).filter(regex="^a") == 0)
    blocks = pd.Series(reference(name)["item_blocks"])
    return pd.DataFrame(
        {"general": table["a"], **{block: table["s"].where(blocks == block) for block in blocks.unique()}}
    )


def model(name: str, signed: bool = False) -> irt.Model:
    """With positive slopes unless `signed`, or the data needs it."""
    data = real_data(reference(name)["data_file"])
    if name.endswith("testlet"):
        return irt.two_pl(data, "(1|person) + (0 + testlet||person)")
    traits = {trait: column.dropna().index for trait, column in slopes(name).items()}
    builder, is_exploratory = (irt.graded, True) if name.endswith("exploratory") else (irt.two_pl, False)
    with silenced(irt.DataWarning):
        return builder(data, traits=traits, correlated=name.endswith("two_traits"), signed=signed or is_exploratory)


def at_estimates(name: str) -> tuple[irt.Model, dict[str, Any], float]:
    """The model, mirt's estimates as `Model.simulate` takes them, and the log-likelihood there."""
    known, table, found = reference(name), item_table(name), model(name, signed=True)
    scales = {key: entry["estimate"] for key, entry in known.get("variance_components", {}).items()}
    parameters: dict[str, Any] = {"easiness": table.filter(regex="^d").squeeze()}
    if name.endswith("testlet"):
        sds = [scales[f"sd({testlet})"] for testlet in np.unique(found.data.item_table["testlet"])]
        parameters |= {"discrimination": table["a"], "ability_person_2_sd": sds}
    else:
        parameters["trait_discrimination"] = slopes(name).fillna(0.0)
    if name.endswith("two_traits"):
        parameters["ability_person_cor"] = scales["cor(want, do)"]
    return found, parameters, known["log_likelihood_at_stored_parameters"]["value"]
