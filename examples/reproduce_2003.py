"""Van den Noortgate, De Boeck and Meulders (2003): their reading study, simulated, and then real TIMSS data.

python examples/reproduce_2003.py [--replications 50] [--timss timss2011_math.csv.gz]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesirt as irt
from bayesirt import datasets

# Table 3, whose random part gives variances.
PAPER = {
    "Intercept": (0.60, 0.57, 0.56, 0.16),
    "sex": (None, None, 0.15, 0.15),
    "stayed_down": (None, None, -0.55, -0.55),
    "level[T.retrieving]": (None, None, None, 0.67),
    "level[T.structuring]": (None, None, None, 0.45),
    "target variance": (None, 0.02, 0.02, 0.0),
    "item variance": (1.25, 1.24, 1.24, 1.26),
    "school variance": (None, 0.09, 0.07, 0.07),
    "person variance": (0.54, 0.46, 0.43, 0.43),
}


def four_models(pupils: str, level: str) -> list[tuple[str, str]]:
    schools, targets = "(1|school/person)", "(1|target/item)"
    return [
        ("(1|person)", "1 + (1|item)"),
        (schools, f"1 + {targets}"),
        (f"{pupils} + {schools}", f"1 + {targets}"),
        (f"{pupils} + {schools}", f"{level} + {targets}"),
    ]


def like_the_papers_sample(model: irt.Model) -> irt.Responses:
    """Responses from Model 4, with effects rescaled to exactly the mean and SD of Table 3.

    Table 3 describes one sample. The variance of 57 freely drawn items would miss its own by a fifth.
    """
    rng, data, truth = np.random.default_rng(0), model.data, dict(datasets.READING_TRUTH)
    for name, groups in (
        ("ability_person", data.person_table.groupby(["sex", "stayed_down"]).ngroup().to_numpy()),
        ("ability_school", np.zeros(data.person_table["school"].nunique())),
        ("easiness_item", data.item_table["level"].to_numpy()),
    ):
        effects = pd.Series(rng.normal(size=len(groups)))
        effects -= effects.groupby(groups).transform("mean")
        truth[f"{name}_effect"] = effects.to_numpy() * truth[f"{name}_sd"] / effects.std()
    return model.simulate(0, truth).data


def estimates(fit: irt.Fit) -> pd.DataFrame:
    variances = fit.variances(0.95).query("quantity == 'variance'")
    table = pd.concat([fit.coefficients(0.95), variances.assign(term=variances["group"] + " variance")])
    other = ~table["parameter"].isin(["ability", "easiness"])
    return table.set_index(table["term"].mask(other, table["parameter"] + " " + table["term"]))


def table_3(fits: dict[str, irt.Fit]) -> pd.DataFrame:
    columns = {
        name: estimates(fit).apply(lambda row: f"{row['mean']:.2f} ({row['sd']:.2f})", axis=1)
        for name, fit in fits.items()
    }
    table = pd.concat(columns, axis=1)
    table.loc["diagnostics"] = ["pass" if fit.diagnose().ok else "FAIL" for fit in fits.values()]
    return table.fillna("")


def derived_figures(fits: list[irt.Fit]) -> pd.DataFrame:
    """The probabilities and shares in the paper's text."""

    def chance(model: int, at_sd: dict | None = None, **row: object) -> pd.Series:
        return fits[model - 1].predict(pd.DataFrame(row, [0]), effects="zero", at_sd=at_sd, ci_prob=0.95).iloc[0]

    shares = fits[1].variances(0.95).query("quantity == 'share'").set_index("group")
    rows = {
        "average pupil and item": (0.65, chance(1)),
        "pupil 1 SD below": (0.47, chance(1, {"person": -1})),
        "pupil 1 SD above": (0.79, chance(1, {"person": 1})),
        "item 1 SD harder": (0.37, chance(1, {"item": -1})),
        "item 1 SD easier": (0.85, chance(1, {"item": 1})),
        "schools' share": (0.16, shares.loc["school"]),
        "targets' share": (0.02, shares.loc["target"]),
        "girl": (0.67, chance(3, sex=1, stayed_down=0)),
        "boy": (0.64, chance(3, sex=0, stayed_down=0)),
        "boy who stayed down": (0.50, chance(3, sex=0, stayed_down=1)),
    }
    for level, paper in (("retrieving", 0.70), ("structuring", 0.65), ("evaluating", 0.53)):
        rows[level] = paper, chance(4, sex=0, stayed_down=0, level=level)
    return pd.DataFrame(
        {name: {"paper": paper, **ours[["mean", "lower", "upper"]]} for name, (paper, ours) in rows.items()}
    ).T


def wald_counterparts(fits: list[irt.Fit]) -> pd.DataFrame:
    """The paper's z beside our mean over SD. A variance is surely positive, so its interval says more."""
    tests = [
        (1, "item variance", 5.25),
        (1, "person variance", 13.5),
        (2, "school variance", 2.25),
        (2, "target variance", 0.02 / 0.12),
        (3, "sex", 2.14),
        (3, "stayed_down", -0.55 / 0.10),
        (4, "level[T.retrieving]", 1.39),
        (4, "level[T.structuring]", 1.18),
    ]
    table = pd.DataFrame([estimates(fits[model - 1]).loc[term] for model, term, _ in tests])
    table = table.assign(paper_z=[z for *_, z in tests], our_z=table["mean"] / table["sd"])
    return table[["paper_z", "our_z", "lower", "upper", "p_positive"]]


def coverage(model: irt.Model, replications: int, folder: Path, options: dict) -> None:
    results = irt.Study(model, datasets.READING_TRUTH, options, ci_prob=0.95).run(replications, folder)
    print(f"\nModel 4 over {replications} simulated replications: {results.runs['status'].value_counts().to_dict()}")
    print(results.summary().filter(regex="_coef|_sd$", axis=0).round(3).to_string())
    upper = results.estimates.query("parameter == 'easiness_target_sd'")["upper"]
    print(f"The upper bound of the target SD, whose truth is 0: median {upper.median():.2f}, at most {upper.max():.2f}")
    for name in ("easiness", "ability_school_effect"):
        print(f"Coverage of {name}: {results.summary().filter(like=f'{name}[', axis=0)['coverage'].mean():.3f}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=50)
    parser.add_argument("--timss", type=Path, help="the real data; see docs/validation.md")
    parser.add_argument("--draws", type=int, help="for a quick look")
    parser.add_argument("--output", type=Path, default=Path("results/2003"), help="a rerun resumes from this folder")
    given = parser.parse_args(arguments)
    options = {"seed": 1, "draws": given.draws, "progressbar": False}

    formulas = four_models("sex + stayed_down", "level")
    layout = irt.rasch(irt.Responses.from_long(datasets.reading_study(), response="y"), *formulas[3])
    data = like_the_papers_sample(layout)
    models = [irt.rasch(data, *own) for own in formulas]
    fits = [model.fit(**options) for model in models]
    ours = table_3({f"ours {n}": fit for n, fit in enumerate(fits, 1)})
    paper = pd.DataFrame(PAPER, [f"paper {n}" for n in range(1, 5)]).T.map("{:.2f}".format, na_action="ignore")
    both = paper.join(ours, how="outer").loc[[*PAPER, "diagnostics"]].fillna("")
    print("Table 3, from one simulated data set: posterior means (SDs)")
    print(both.iloc[:, np.arange(8).reshape(2, 4).T.ravel()].to_string())
    print(f"\nThe figures in the text, with 95% intervals\n{derived_figures(fits).astype(float).round(2).to_string()}")
    print(f"\nThe Wald tests, with 95% intervals\n{wald_counterparts(fits).round(2).to_string()}")
    coverage(layout, given.replications, given.output, {"draws": given.draws})

    if given.timss:
        data, formulas = irt.read_responses(given.timss, response="y"), four_models("female", "cognitive")
        real = {f"Model {n}": irt.rasch(data, *own) for n, own in enumerate(formulas, 1)}
        real |= {"2PL": irt.two_pl(data), "3PL": irt.three_pl(data)}
        found = {name: model.fit(**options) for name, model in real.items()}
        print(f"\nTIMSS 2011, Austria (real)\n{table_3(found).to_string()}")
        print({name: f"{fit.draws.record.seconds:.0f} s" for name, fit in found.items()})
        guessing = estimates(found["3PL"]).loc["guessing Intercept", "mean"]
        print(f"The typical item's chance of guessing is {expit(guessing):.2f}")


if __name__ == "__main__":
    main()
