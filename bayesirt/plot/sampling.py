"""A figure of how the sampler did."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from bayesirt.inference.diagnostics import MAX_R_HAT, MIN_ESS, parameter_draws
from bayesirt.plot.style import colour, panels, text

if TYPE_CHECKING:
    from bayesirt.api.fit import Fit


def convergence(fit: "Fit") -> Figure:
    """R-hat against ESS for every parameter but the persons', and the traces of the three least settled.

    Parameters
    ----------
    fit : Fit

    Returns
    -------
    matplotlib.figure.Figure
    """
    table, posterior = fit.diagnose().table, fit.posterior
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1).sort_values()
    worst = set(ess.index[:3])
    figure, (overview, *traces) = panels(1 + len(worst), 2, (4.6, 2.6))
    overview.scatter(ess, table["r_hat"].loc[ess.index], s=10, color=colour(0), alpha=0.6)
    overview.axhline(MAX_R_HAT, color=colour(1), linewidth=1)
    overview.axvline(MIN_ESS, color=colour(1), linewidth=1)
    overview.set(xlabel="the lower of bulk and tail ESS", ylabel="R-hat", xlim=(0, None))
    overview.set_title(f"{len(table):,} parameters, {fit.diagnose().divergences} divergences", fontsize=10)
    found = (
        (label, draws[..., at])
        for labels, draws in parameter_draws(posterior.design, posterior.values, posterior.shape)
        for at, label in enumerate(labels)
        if label in worst
    )
    for axes, (label, chains) in zip(traces, found, strict=False):
        for number, chain in enumerate(chains):
            axes.plot(chain, color=colour(number), linewidth=0.4, alpha=0.7, rasterized=True)
        axes.set_title(text(label), fontsize=10)
        axes.set_xlabel("draw")
    return figure
