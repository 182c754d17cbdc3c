"""A fit as one self-contained HTML page."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from typing import TYPE_CHECKING

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from bayesirt import plot
from bayesirt.design.design import Design
from bayesirt.posterior.checks import MAX_PAIRED_ITEMS
from bayesirt.present import describe
from bayesirt.summary import as_html, percent

if TYPE_CHECKING:
    from bayesirt.api.fit import Fit

type Section = tuple[str, str, pd.DataFrame]  # a caption, a note and a table

_SHOWN_FLAGS = 20


def _groups(design: Design) -> list[str]:
    """The grouping factors that name neither persons nor items."""
    own = (e for e in design.effects if not e.personal and e.group != "item" and ":" not in e.group)
    return list(dict.fromkeys(effects.group for effects in own))


def _estimates(fit: "Fit", persons: bool, ci_prob: float) -> Iterator[Section]:
    design = fit.posterior.design
    yield "Coefficients", "", fit.coefficients(ci_prob)
    yield "Random effects", "", fit.variances(ci_prob).drop(columns="p_positive")
    if design.classes > 1:
        yield (
            "Classes",
            f"The entropy is {fit.entropy():.2f}, where 1 means that every person's class is certain.",
            fit.class_shares(ci_prob),
        )
        yield (
            "Differences between classes",
            "Easiness is net of the classes' common shift.",
            fit.class_differences(ci_prob),
        )
    yield "Items", "", fit.items(ci_prob=ci_prob)
    for group in _groups(design):
        yield f"Effects of {group}", "", fit.effects(group, ci_prob)
    if persons:
        yield (
            "Persons",
            "",
            fit.persons(ci_prob=ci_prob).join(fit.classes()) if design.classes > 1 else fit.persons(ci_prob=ci_prob),
        )


def _flagged(caption: str, what: str, table: pd.DataFrame, show: bool = True) -> Section:
    flagged = table[table["flagged"]].drop(columns=["flagged", "note"], errors="ignore")
    note = f"{len(flagged):,} of {len(table):,} {what} are flagged; where the model holds, at most 5% would be."
    if show and len(flagged) > _SHOWN_FLAGS:
        note += f" The {_SHOWN_FLAGS} clearest follow."
        # Many share the smallest p-value that the replicates can give, so the statistic breaks ties.
        size = (flagged.iloc[:, 0] - table.iloc[:, 0].median()).abs()
        flagged = flagged.iloc[np.lexsort((-size, flagged.filter(regex="(^|_)p$").min(axis=1)))[:_SHOWN_FLAGS]]
    return caption, note, flagged if show else flagged[:0]


def _checks(fit: "Fit", persons: bool, ci_prob: float) -> Iterator[Section]:
    if fit.posterior.design.own is not None:
        yield (
            "Reliability",
            "The squared correlation of the reported scores with true ability.",
            fit.reliability(ci_prob=ci_prob),
        )
    yield _flagged("Item fit", "items", fit.item_fit(ci_prob=ci_prob))
    if len(fit.data.items) <= MAX_PAIRED_ITEMS:
        yield _flagged("Local dependence", "pairs of items", fit.dependence(ci_prob=ci_prob))
    else:
        yield (
            "Local dependence",
            f"Not checked: there are more than {MAX_PAIRED_ITEMS} items.",
            pd.DataFrame(),
        )
    yield _flagged("Raw scores", "scores", fit.raw_scores(ci_prob=ci_prob))
    yield _flagged("Person fit", "persons", fit.person_fit(ci_prob=ci_prob), show=persons)


def _figures(fit: "Fit", ci_prob: float) -> Iterator[tuple[str, str]]:
    design = fit.posterior.design
    makers: dict[str, Callable[[], Figure]] = {
        "Item curves": partial(plot.item_curves, fit, ci_prob=ci_prob),
        "Information": partial(plot.information, fit, ci_prob=ci_prob),
        "Wright map": partial(plot.wright_map, fit),
    }
    if len(fit.variances()):
        makers["Variance components"] = partial(plot.variances, fit, ci_prob=ci_prob)
    makers |= {
        f"Effects of {group}": partial(plot.caterpillar, fit, group, ci_prob=ci_prob) for group in _groups(design)
    }
    if design.classes > 1:
        makers["Class profiles"] = partial(plot.class_profiles, fit, ci_prob=ci_prob)
    makers["Convergence"] = partial(plot.convergence, fit)
    for caption, make in makers.items():
        figure, image = make(), io.BytesIO()
        figure.savefig(image, format="png", dpi=100, metadata={"Software": None})
        plt.close(figure)
        yield caption, base64.b64encode(image.getvalue()).decode()


def report(fit: "Fit", persons: bool, ci_prob: float) -> str:
    """The page. Labels are escaped by Jinja, and in tables by pandas."""

    def rendered(sections: Iterator[Section] | list[Section]) -> list[tuple[str, str, Markup]]:
        return [
            (caption, note, Markup(as_html(table, None) if len(table) else ""))
            for caption, note, table in sections
            if note or len(table)
        ]

    design, facts = fit.posterior.design, describe.fit_facts(fit.posterior, fit.diagnose())
    template = resources.files("bayesirt.present").joinpath("report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        .from_string(template)
        .render(
            title=describe.title(design),
            diagnosis=fit.diagnose(),
            data=fit.data._summary().facts,
            model=describe.model_facts(design),
            priors=rendered([("Priors", "", describe.priors(design))]),
            width=percent(ci_prob),
            estimates=rendered(_estimates(fit, persons, ci_prob)),
            checks=rendered(_checks(fit, persons, ci_prob)),
            figures=list(_figures(fit, ci_prob)),
            provenance={
                "path": facts["path"],
                "sampling": facts["sampling"],
                "versions": ", ".join(f"{name} {number}" for name, number in fit.versions.items()),
            },
        )
    )
