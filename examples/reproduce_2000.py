"""Smit, Kelderman and van der Flier (2000): what a collateral variable adds to a mixture of 2PLs.

    python examples/reproduce_2000.py [--replications 100]

All data are simulated. Within a replication, every collateral variable is appended to the same responses.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bayesirt as irt
from bayesirt import datasets

ITEMS = [f"i{n}" for n in range(1, 11)]
CONDITIONS = ("UNEQUAL", "EQUAL", "EQUAL, shared")
COLLATERAL = {
    "none": "1",
    "50/50": "z50",
    "60/40": "z60",
    "70/30": "z70",
    "80/20": "z80",
    "90/10": "z90",
    "equal": "z100",
}
TRIM = 0.15


def simulate(persons: int, equal: bool, seed: int) -> tuple[irt.Responses, xr.Dataset]:
    slopes = datasets.BIRNBAUM_DISCRIMINATION[[0, 0] if equal else [0, 1]]
    truth = {"difficulty": datasets.BIRNBAUM_DIFFICULTY, "discrimination": slopes}
    data = irt.Responses.from_wide(datasets.mixed_birnbaum(persons, equal, seed), ITEMS, "person")
    return data, xr.Dataset({name: (("latent_class", "item"), value) for name, value in truth.items()})


def measure(fit: irt.Fit, truth: xr.Dataset) -> pd.DataFrame:
    """The paper's deviances, true less estimated, with classes matched to the truth; and the share right."""
    items = fit.items()
    found = {name: items[name].to_numpy().reshape(len(ITEMS), 2).T for name in truth}
    order = min(([0, 1], [1, 0]), key=lambda own: sum(((found[name][own] - truth[name]) ** 2).sum() for name in truth))
    rows = []
    for name in truth:
        first, second = truth[name].to_numpy() - found[name][order]
        rows += [(name, "main", value) for value in (first + second) / 2]
        rows += [(name, "interaction", value) for value in (first - second) / 2]
    true_class = np.array(order)[fit.data.person_table["true_class"] - 1] + 1
    for effect, collateral in (("responses alone", False), ("with the collateral variable", True)):
        rows.append(("assigned", effect, np.mean(fit.classes(collateral=collateral)["assigned"] == true_class)))
    return pd.DataFrame(rows, columns=["parameter", "effect", "value"])


def run_cell(persons: int, condition: str, collateral: str, given: argparse.Namespace, pool: object) -> pd.DataFrame:
    source = partial(simulate, persons, condition != "UNEQUAL")
    shared = ["discrimination"] if condition.endswith("shared") else []
    model = irt.mixture(irt.two_pl(source(0)[0]), membership=COLLATERAL[collateral], shared=shared)
    # Every fit gets the same run, so that the effort for each effective draw can be compared.
    study = irt.Study(
        model, fit={"chains": 2, "draws": given.draws, "cores": 1}, simulate=source, measure=effort_and_measure
    )
    folder = given.output / f"{persons}_{CONDITIONS.index(condition)}_{COLLATERAL[collateral]}"
    table = study.run(given.replications, folder, executor=pool).estimates
    return table.assign(persons=persons, condition=condition, collateral=collateral)


def effort_and_measure(fit: irt.Fit, truth: xr.Dataset) -> pd.DataFrame:
    diagnosis, table = fit.diagnose(), measure(fit, truth)
    table.loc[len(table)] = (
        "effort",
        "gradients",
        fit.draws.statistics["n_steps"].sum().item() / diagnosis.table["ess_bulk"].min(),
    )
    table.loc[len(table)] = (
        "classes",
        "found",
        float(not any("empty" in own or "not separated" in own for own in diagnosis.problems)),
    )
    table.loc[len(table)] = ("chains", "r_hat", diagnosis.table["r_hat"].max())
    return table


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    def trimmed(values: pd.Series) -> np.ndarray:
        return stats.trimboth(values.to_numpy(), TRIM)

    return table.groupby(["parameter", "effect", "persons", "condition", "collateral"], sort=False)["value"].agg(
        mean="mean",
        sd="std",
        trimmed_mean=lambda values: trimmed(values).mean(),
        trimmed_sd=lambda values: trimmed(values).std(),
        lower=lambda values: values.quantile(0.25),
        median="median",
        upper=lambda values: values.quantile(0.75),
    )


def figure(summary: pd.DataFrame, parameter: str, column: str, label: str) -> plt.Figure:
    """One panel for each sample size and effect, and one line for each condition."""
    own = summary.loc[parameter].reset_index()
    effects, sizes = own["effect"].unique(), own["persons"].unique()
    made, grid = plt.subplots(
        len(effects),
        len(sizes),
        figsize=(8.5, 0.9 + 2.3 * len(effects)),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for axes, (effect, persons) in zip(grid.flat, product(effects, sizes), strict=True):
        for shade, (condition, line) in enumerate(
            own[(own["effect"] == effect) & (own["persons"] == persons)].groupby("condition", sort=False)
        ):
            axes.plot(line["collateral"], line[column].abs(), "o-", color=f"C{shade}", markersize=4, label=condition)
            if column.startswith("trimmed"):
                axes.plot(line["collateral"], line[column.removeprefix("trimmed_")].abs(), ":", color=f"C{shade}")
            if column == "median":
                axes.fill_between(line["collateral"], line["lower"], line["upper"], color=f"C{shade}", alpha=0.15)
                axes.set_yscale("log")
        axes.set_title(f"{persons:,} persons" + (f", {effect}" if len(effects) > 1 else ""), fontsize=10)
        axes.tick_params(labelsize=8)
    grid[0, 0].legend(frameon=False, fontsize=8)
    made.suptitle(label + (" (solid: trimmed; dotted: all)" if column.startswith("trimmed") else ""), fontsize=11)
    made.supxlabel("collateral variable", fontsize=10)
    return made


FIGURES = (
    ("difficulty", "trimmed_mean", "Size of the mean deviance of difficulties"),
    ("discrimination", "trimmed_mean", "Size of the mean deviance of discriminations"),
    ("difficulty", "trimmed_sd", "SD of the deviances of difficulties"),
    ("discrimination", "trimmed_sd", "SD of the deviances of discriminations"),
    ("effort", "median", "Gradients for each effective draw of the slowest parameter: median and quartiles"),
    ("assigned", "mean", "Share of persons assigned to the right class"),
)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--persons", type=int, nargs="+", default=[400, 2000])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--collateral", nargs="+", choices=COLLATERAL, default=list(COLLATERAL))
    parser.add_argument("--draws", type=int, default=2000, help="for each of two chains")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=Path("results/2000"), help="a rerun resumes from this folder")
    given = parser.parse_args(arguments)

    workers = (
        ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn")) if given.workers > 1 else nullcontext()
    )
    with workers as pool:
        cells = product(given.persons, given.conditions, given.collateral)
        summary = summarise(pd.concat(run_cell(*cell, given, pool) for cell in cells))
    summary.to_csv(given.output / "summary.csv")
    for number, described in enumerate(FIGURES, 1):
        figure(summary, *described).savefig(given.output / f"figure_{number}.png", dpi=90)
        plt.close()
    print(f"The summary and six figures are in {given.output}")


if __name__ == "__main__":
    main()
