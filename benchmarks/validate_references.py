"""Default fits of real data, and agreement with lme4 and mirt."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import bayesirt as irt
from benchmarks.common import Checks, real_data, reference, reference_path

check = Checks()
DESIGN = "btype + situ + mode"
PUPILS = "female + hisei + migra + (1|school/person)"
LME4 = {
    "verbagg_crossed": {},
    "verbagg_rasch": {"easiness": "0 + item"},
    "verbagg_lltm": {"easiness": DESIGN},
    "verbagg_relltm": {"easiness": f"{DESIGN} + (1|item)"},
    "verbagg_relltm_person_covariates": {
        "ability": "anger + gender + (1|person)",
        "easiness": f"{DESIGN} + (1|item)",
    },
    "verbagg_rwlltm": {"ability": "(1 + mode|person)", "easiness": DESIGN},
    "verbagg_dif": {"ability": "gender + (1|person)", "easiness": "1 + (1 + gender|item)"},
    "pisa2009_read_model1": {},
    "pisa2009_read_model2": {"ability": "(1|school/person)", "easiness": "1 + (1|testlet/item)"},
    "pisa2009_read_model3": {"ability": PUPILS, "easiness": "1 + (1|testlet/item)"},
    "pisa2009_read_model4": {"ability": PUPILS, "easiness": "aspect + (1|testlet/item)"},
    "timss2011_math_model1": {},
    "timss2011_math_model2": {"ability": "(1|school/person)", "easiness": "1 + (1|target/item)"},
}
MIRT = {
    "lsat7_2pl": irt.two_pl,
    "sat12_2pl": irt.two_pl,
    "sat12_3pl": irt.three_pl,
    "science_graded": irt.graded,
    "science_gpcm": irt.partial_credit,
}
FLAT = irt.Prior("Normal", sigma=1000)


def default_fit(name: str, model: irt.Model) -> irt.Fit:
    fit = model.fit(seed=1, progressbar=False)
    seconds = fit.draws.record.seconds
    check(
        fit.diagnose().ok,
        f"{name}: {fit.diagnose().verdict}; {fit.path}, {seconds:.1f} s {' '.join(fit.diagnose().notes)}",
    )
    return fit


def r_name(term: str) -> str:
    return "1" if term == "Intercept" else re.sub(r"\[(?:T\.)?(.*?)\]", r"\1", term)


def against_lme4(name: str, model: irt.Model) -> tuple[bool, str]:
    """Whether a fit agrees with lme4's, and how closely."""
    known, fit = reference(name), model.fit(seed=1, progressbar=False)
    ours = fit.coefficients().set_index("term").rename(r_name).rename({"1": "(Intercept)"})
    theirs = pd.DataFrame(known["fixed"]).T.loc[ours.index]
    distance, ratio = ((ours["mean"] - theirs["estimate"]) / theirs["se"]).abs(), ours["sd"] / theirs["se"]
    outside = []
    for row in fit.variances(0.95).query("quantity in ('sd', 'correlation')").itertuples():
        terms = ", ".join(map(r_name, row.term.split(", ")))
        key = f"{'sd' if row.quantity == 'sd' else 'cor'}({terms} | {row.group})"
        if not row.lower <= known["variance_components"][key]["estimate"] <= row.upper:
            outside.append(key)
    return distance.max() < 0.5 and ratio.between(0.9, 1.5).all() and not outside, (
        f"coefficients within {distance.max():.2f} SE, SDs {ratio.min():.2f} to {ratio.max():.2f} times the SE "
        f"(most for {ratio.idxmax()}), variances outside our 95% intervals: {outside or 'none'}"
    )


def lme4() -> None:
    wide = {"coef": irt.Prior("Normal", sigma=20)}
    for name, formulas in LME4.items():
        build = partial(irt.rasch, real_data(reference(name)["data_file"]), **formulas)
        default_fit(name, build())
        agrees, how = against_lme4(name, build(priors=wide))
        check(agrees, f"  wide priors on coefficients: {how}")
        agrees, how = against_lme4(name, build(priors=wide | {"sd": irt.Prior("HalfNormal", sigma=5)}))
        if agrees:
            check(agrees, f"  and on SDs: {how}")
            continue
        # lme4's errors take its variance estimates as known. If that is the cause, pinning ours removes it.
        print(f"DIFFERS with wide priors on SDs too: {how}")
        estimates = reference(name)["variance_components"]
        pinned = {
            effects.sd_name: irt.Prior(
                "LogNormal", mu=np.log(estimates[f"sd(1 | {effects.group})"]["estimate"]), sigma=0.01
            )
            for effects in build().design.effects
        }
        agrees, how = against_lme4(name, build(priors=wide | pinned))
        check(agrees, f"  with the SDs pinned at lme4's: {how}")


def mode_against_mirt(name: str, data: irt.Responses) -> float:
    """The largest difference between our mode and mirt's, in its standard errors."""
    options = {"easiness": "0 + item", "discrimination": "0 + item"}
    priors = {"coef": FLAT} | {f"gap_{k}": FLAT for k in (1, 2) if name.startswith("science")}
    if name.endswith("3pl"):
        options["guessing"], priors["guessing_coef"] = "0 + item", irt.Prior("Normal", mu=-1.4, sigma=0.5)
    graph = MIRT[name](data, **options, priors=priors).to_pymc()
    mode = pm.find_MAP(
        model=graph,
        progressbar=False,
        jitter=False,
        return_inferencedata=False,
        options={"ftol": 1e-15, "gtol": 1e-7, "maxiter": 5000},
    )
    steps = mode["easiness"].reshape(len(data.items), -1)
    steps = steps.cumsum(axis=1) if name.endswith("gpcm") else steps
    ours = {"a": mode["discrimination"], "d": steps[:, 0], "g": mode.get("guessing")}
    ours |= {f"d{k + 1}": column for k, column in enumerate(steps.T)}
    return max(
        abs(ours[parameter][at] - entry["estimate"]) / entry["se"]
        for at, item in enumerate(data.items)
        for parameter, entry in reference(name)["items"][item].items()
        if parameter in ours
    )


def mirt() -> None:
    for name, builder in MIRT.items():
        data = real_data(reference(name)["data_file"])
        fit = default_fit(name, builder(data, discrimination="1 + (1|item)"))
        scores = pd.read_csv(reference_path(f"reference/{name}_scores.csv"), index_col="person")
        correlation = np.corrcoef(fit.persons()["ability"], scores.loc[data.persons, "eap"])[0, 1]
        distance = mode_against_mirt(name, data)
        check(
            distance < 0.01 and correlation > 0.99,
            f"{name}: modes within {distance:.4f} SE, scores correlate {correlation:.4f}",
        )


def other_families() -> None:
    """The tests compare these likelihoods and modes with mirt's."""
    known = reference("timss2011_aus_twn_mixed")
    names = {"2PL": "two_pl", "3PL": "three_pl", "graded": "graded", "gpcm": "generalised_partial_credit"}
    data = irt.read_responses(reference_path(known["data_file"]), person="person", items=list(known["items"]))
    default_fit("mixed formats", irt.mixed_format(data, pd.Series(known["item_types"]).map(names)))
    known = reference("sat12_nominal")
    key = {item: entry["key"] for item, entry in known["items"].items()}
    data = irt.read_responses(reference_path(known["data_file"]), person="person", items=list(key), key=key)
    default_fit("sat12, nominal", irt.nominal(data))
    default_fit("sat12, 4PL", irt.four_pl(real_data("sat12.csv")))
    correlated = dict.fromkeys(["easiness", "discrimination"], "1 + (1|i|item)")
    default_fit("verbal aggression, correlated 2PL", irt.two_pl(real_data("verbagg.csv"), **correlated))


def groups() -> None:
    """DIF beside mirt's fit in which the same items are anchors, and beside its tests of one item at a time."""
    for name, by, focal in (("verbagg", "gender", "M"), ("timss2011_aus_twn", "country", "TWN")):
        known = reference(f"{name}_multigroup_2pl")
        partial, items = known["partial"], list(known["dif"]["items"])
        path, freed = reference_path(known["data_file"]), partial[f"items_in_group_{focal}"]
        data = real_data(path.name) if name == "verbagg" else irt.read_responses(path, person="person", items=items)
        fit = default_fit(f"{name}, 2PL", irt.two_pl(data))
        table = fit.dif(by, anchors=[item for item in items if item not in freed], progressbar=False)
        check(fit.dif_fit(by).diagnose().ok, f"  its DIF model: {fit.dif_fit(by).diagnose().verdict}")
        for ours, theirs in (("gap", partial["groups"][focal]["mean"]), ("sd_ratio", partial["groups"][focal]["sd"])):
            found = table[ours].iloc[0]
            check(abs(found - theirs["estimate"]) < theirs["se"], f"  {ours} {found:.2f}; mirt {theirs}")
        their_gap = partial["groups"][focal]["mean"]["estimate"]
        for item, there in freed.items():
            slope, easiness = (there[key]["estimate"] - partial["items"][item][key]["estimate"] for key in "ad")
            row = table.loc[item]
            # At our gap, which is checked above. Two of TIMSS's anchors have DIF, so it hangs on how they are weighed.
            theirs = slope * row["ability"] + easiness + there["a"]["estimate"] * (their_gap - row["gap"])
            check(
                abs(row["dif"] - theirs) < row["dif_sd"],
                f"  {item}: {row['dif']:.2f} ({row['dif_sd']:.2f}); mirt {theirs:.2f}",
            )
        table, p = fit.dif(by), pd.Series({item: its["both"]["p"] for item, its in known["dif"]["items"].items()})
        flagged = table.index[table["flagged"]]
        check(
            set(p.index[p < 1e-4]) <= set(flagged) <= set(p.index[p < 0.05]),
            f"  flagged by default: {flagged.tolist()}; mirt's p is below 0.05 for {p[p < 0.05].to_dict()}",
        )


def raters() -> None:
    known, table = reference("ratings1_facets_rating_scale"), pd.read_csv(reference_path("ratings1.csv"))

    def fit_of(ratings: pd.DataFrame, name: str) -> irt.Fit:
        data = irt.Responses.from_long(ratings, response="y", repeated=True)
        return default_fit(name, irt.rating_scale(data, easiness="1 + (1|item) + (1|rater)"))

    fit, theirs = fit_of(table, "raters"), pd.DataFrame(known["rater_severity"]).T
    severity = -fit.effects("rater")["mean"]
    distance = (abs(severity - severity.mean() - theirs["estimate"]) / theirs["se"]).max()
    check(
        distance < 0.5,
        f"  severities within {distance:.2f} SE of TAM's; infit {fit.item_fit(by='rater')['infit'].round(2).tolist()}",
    )
    at_random = table["y"].mask(table["rater"] == "db03", np.random.default_rng(0).integers(0, 4, len(table)))
    found = fit_of(table.assign(y=at_random), "raters, db03 at random").item_fit(by="rater")
    check(
        found.index[found["flagged"]].tolist() == ["db03"],
        f"  infit {found['infit'].round(2).to_dict()}; flagged {found.index[found['flagged']].tolist()}",
    )


if __name__ == "__main__":
    check.run({"lme4": lme4, "mirt": mirt, "families": other_families, "groups": groups, "raters": raters})
