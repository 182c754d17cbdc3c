"""Every public call that reports an interval, a probability or a flag, held to simulated truth."""

from benchmarks.truth import checks, estimates, scales, traits

SCENARIOS = {scenario.name: scenario for module in (estimates, checks, scales, traits) for scenario in module.SCENARIOS}

# Figures that draw the intervals of a table. The tests hold each to its table.
DRAWN_FROM = {
    "plot.anchor_drift": "anchor_drift",
    "plot.caterpillar": "items",
    "plot.class_profiles": "items",
    "plot.dif": "dif",
    "plot.loadings": "loadings",
    "plot.variances": "variances",
    "plot.wright_map": "items",
}
# The public calls that report no interval, probability or flag of their own.
NOT_JUDGED = {
    "builds or changes a model": """
        rasch two_pl three_pl four_pl graded partial_credit rating_scale nominal mixed_format mixture
        Model.extend Model.update Model.to_pymc Model.priors Model.simulate
    """,
    "reads, describes or stores": """
        read_responses load save priors Responses.from_long Responses.from_wide Responses.design Responses.drop
        Responses.to_frame Responses.item_statistics Responses.distractors
    """,
    "gives a fit, whose calls are judged": "dif_fit Model.from_pymc",
    "shows other calls": "report plot.convergence",
    "summarises the probabilities of `classes`": "entropy",
}
