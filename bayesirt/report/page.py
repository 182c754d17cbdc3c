"""A fit as one self-contained HTML page."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from bayesirt.figures import curves, differences, estimates, sampling
from bayesirt.model.design import Design
from bayesirt.results import checks, description, drift, fit_of_items, loadings, mixture, reliability, scoring, tables
from bayesirt.results.dependence import MAX_PAIRED_ITEMS, dependence
from bayesirt.results.draws import Draws
from bayesirt.results.items import for_reading, items_table
from bayesirt.results.replicates import checked
from bayesirt.summary import as_html, percent

type Section = tuple[str, str, pd.DataFrame]  # a caption, a note and a table

_SHOWN_FLAGS = 20
_ALPHA = 0.05


def _groups(design: Design) -> list[str]:
    """The grouping factors that name neither persons nor items."""
    others = (e for e in design.effects if not e.personal and e.group != "item" and ":" not in e.group)
    return list(dict.fromkeys(effects.group for effects in others))


def _estimates(draws: Draws, persons: bool, ci_prob: float) -> Iterator[Section]:
    design = draws.design
    yield "Coefficients", "", tables.coefficients(draws, ci_prob)
    yield "Random effects", "", tables.variances(draws, ci_prob).drop(columns="p_positive")
    yield "Added variables", "", tables.added(draws, ci_prob)
    if design.classes > 1:
        entropy = mixture.entropy(scoring.persons(draws, True, ci_prob).filter(regex=r"^class_\d+$").to_numpy())
        note = f"The entropy is {entropy:.2f}, where 1 means that every person's class is certain."
        yield "Classes", note, mixture.class_shares(draws, ci_prob)
        note = "Easiness is net of the classes' common shift."
        yield "Differences between classes", note, mixture.class_differences(draws, ci_prob)
    yield "Items", "", for_reading(items_table(draws, None, None, ci_prob))
    if design.latent.scales.any():
        yield "Loadings", "", loadings.loadings(draws, ci_prob)
        yield "Omega", "Each row is about the sum of that trait's items.", loadings.omega(draws, ci_prob)
    if draws.record.drift is not None:
        note = "How much easier each anchor is than it was given. Those that were freed do not set the scale."
        yield "Anchor drift", note, drift.anchor_drift(draws, ci_prob)
    for group in _groups(design):
        yield f"Effects of {group}", "", tables.effects(draws, group, ci_prob)
    if persons:
        table = scoring.persons(draws, True, ci_prob)
        yield "Persons", f"These are {table.columns.name}.", table.rename_axis(columns=None)


def _flagged(caption: str, what: str, table: pd.DataFrame, show: bool = True) -> Section:
    flagged = table[table["flagged"]].drop(columns=["flagged", "note"], errors="ignore")
    note = (
        f"{len(flagged):,} of {len(table):,} {what} are flagged; where the model holds, at most {_ALPHA:.0%} would be."
    )
    if show and len(flagged) > _SHOWN_FLAGS:
        note += f" The {_SHOWN_FLAGS} clearest follow."
        # Many share the smallest p-value that the replicates can give, so the statistic breaks ties.
        size = (flagged.iloc[:, 0] - table.iloc[:, 0].median()).abs()
        flagged = flagged.iloc[np.lexsort((-size, flagged.filter(regex="(^|_)p$").min(axis=1)))[:_SHOWN_FLAGS]]
    return caption, note, flagged if show else flagged[:0]


def _checks(draws: Draws, persons: bool, ci_prob: float) -> Iterator[Section]:
    if draws.design.latent.residual is not None:
        note = "The squared correlation of the reported scores with true ability."
        yield "Reliability", note, reliability.reliability(draws, True, ci_prob)
    wanted = [fit_of_items.item_fit(draws, "item", _ALPHA, ci_prob), checks.person_fit(draws, _ALPHA, ci_prob)]
    if len(draws.design.data.items) <= MAX_PAIRED_ITEMS:
        wanted.append(dependence(draws, None, _ALPHA, ci_prob))
    of_items, of_persons, *of_pairs = checked(draws, None, *wanted)
    yield _flagged("Item fit", "items", of_items)
    if of_pairs:
        yield _flagged("Local dependence", "pairs of items", of_pairs[0])
    else:
        yield "Local dependence", f"Not checked: there are more than {MAX_PAIRED_ITEMS} items.", pd.DataFrame()
    yield _flagged("Raw scores", "scores", checks.raw_scores(draws, _ALPHA, ci_prob, None))
    yield _flagged("Person fit", "persons", of_persons, show=persons)


def _figures(draws: Draws, ci_prob: float) -> Iterator[tuple[str, str]]:
    design = draws.design
    makers: dict[str, Callable[[], Figure]] = {
        "Item curves": partial(curves.item_curves, draws, None, ci_prob),
        "Information": partial(curves.information, draws, None, ci_prob),
        "Wright map": partial(estimates.wright_map, draws, None),
    }
    if design.latent.scales.any():
        makers["Loadings"] = partial(estimates.loadings, draws, None, ci_prob)
    if len(tables.variances(draws, ci_prob)):
        makers["Variance components"] = partial(estimates.variances, draws, ci_prob)
    for group in _groups(design):
        makers[f"Effects of {group}"] = partial(estimates.caterpillar, draws, group, None, None, ci_prob)
    if design.classes > 1:
        makers["Class profiles"] = partial(estimates.class_profiles, draws, None, ci_prob)
    if draws.record.drift is not None and draws.record.drift.table["drift"].notna().any():
        makers["Anchor drift"] = partial(differences.anchor_drift, drift.anchor_drift(draws, ci_prob))
    makers["Convergence"] = partial(sampling.convergence, draws)
    for caption, make in makers.items():
        figure, image = make(), io.BytesIO()
        figure.savefig(image, format="png", dpi=100, metadata={"Software": None})
        plt.close(figure)
        yield caption, base64.b64encode(image.getvalue()).decode()


def report(draws: Draws, persons: bool, ci_prob: float) -> str:
    """The page. Labels are escaped by Jinja, and in tables by pandas."""

    def rendered(sections: Iterator[Section] | list[Section]) -> list[tuple[str, str, Markup]]:
        return [
            (caption, note, Markup(as_html(table, None) if len(table) else ""))
            for caption, note, table in sections
            if note or len(table)
        ]

    design, facts = draws.design, description.fit_facts(draws)
    template = resources.files("bayesirt.report").joinpath("page.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        .from_string(template)
        .render(
            title=description.title(design),
            diagnosis=draws.diagnosis,
            data=design.data._summary().facts,
            model=description.model_facts(design),
            priors=rendered([("Priors", "", description.priors(design))]),
            width=percent(ci_prob),
            estimates=rendered(_estimates(draws, persons, ci_prob)),
            checks=rendered(_checks(draws, persons, ci_prob)),
            figures=list(_figures(draws, ci_prob)),
            provenance={
                "path": facts["path"],
                "sampling": facts["sampling"],
                "versions": ", ".join(f"{name} {number}" for name, number in draws.record.versions.items()),
            },
        )
    )
