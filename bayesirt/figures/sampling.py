"""A figure of how the sampler did."""

from matplotlib.figure import Figure

from bayesirt.figures.style import colour, panels, text
from bayesirt.results.draws import Draws
from bayesirt.sampling.diagnostics import MAX_R_HAT, MIN_ESS, parameter_draws


def convergence(draws: Draws) -> Figure:
    table = draws.diagnosis.table
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1).sort_values()
    worst = set(ess.index[:3])
    figure, (overview, *traces) = panels(1 + len(worst), 2, (4.6, 2.6))
    overview.scatter(ess, table["r_hat"].loc[ess.index], s=10, color=colour(0), alpha=0.6)
    overview.axhline(MAX_R_HAT, color=colour(1), linewidth=1)
    overview.axvline(MIN_ESS, color=colour(1), linewidth=1)
    overview.set(xlabel="the lower of bulk and tail ESS", ylabel="R-hat", xlim=(0, None))
    overview.set_title(f"{len(table):,} parameters, {draws.diagnosis.divergences} divergences", fontsize=10)
    found = (
        (label, values[..., at])
        for labels, values in parameter_draws(draws.design, draws.values, draws.shape, draws.extra)
        for at, label in enumerate(labels)
        if label in worst
    )
    for axes, (label, chains) in zip(traces, found, strict=False):
        for number, chain in enumerate(chains):
            axes.plot(chain, color=colour(number), linewidth=0.4, alpha=0.7, rasterized=True)
        axes.set_title(text(label), fontsize=10)
        axes.set_xlabel("draw")
    return figure
