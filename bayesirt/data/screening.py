"""Checks of the responses against the kind of model asked for."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesirt.data.classical import CLEAR, above_item_means, correlations, rest_scores
from bayesirt.data.responses import Responses
from bayesirt.errors import DataError, listing, warn

_MAX_TURNS = 12


def require_binary(data: Responses, items: Sequence[bool]) -> None:
    """Refuse responses to the marked items that are not right or wrong."""
    scales = data.scales
    odd = np.array([len(s.labels) > 2 or not (s.is_stated or set(s.labels) == {0, 1}) for s in scales]) & np.array(
        items
    )
    if not odd.any():
        return
    width = max(len(scale.labels) for scale in scales)
    pairs = data.item.astype(np.int64) * width + np.maximum(data.score, 0)
    labels = {pair: scales[pair // width].labels[pair % width] for pair in np.unique(pairs[odd[data.item]]).tolist()}
    bad = np.isin(pairs, [pair for pair, label in labels.items() if label not in (0, 1)]) & odd[data.item]
    where = "the table" if data.layout.response is None else f"column {data.layout.response!r}"
    raise DataError(
        f"This model needs responses of 0 or 1, but {where} holds "
        f"{listing(sorted(set(labels.values()), key=str), 10)}, on items {listing(data.items[odd])}; for "
        f"example {data.locate(bad if bad.any() else odd[data.item])}. Map codes to 0 and 1 with scores=, "
        "list codes for no response in missing=, or use a family for several categories, such as graded."
    )


def warn_of_oddities(data: Responses, estimated: np.ndarray) -> None:
    """Warn of what would weaken or mislead the estimates. `estimated` marks the items not anchored."""
    categories = np.array([len(scale.labels) for scale in data.scales])
    width = categories.max()
    counts = np.bincount(data.item.astype(np.int64) * width + data.score, minlength=len(categories) * width)
    used = counts.reshape(-1, width) > 0
    # With few responses agreement is no surprise, and n_responses shows the weakness.
    constant = (used.sum(axis=1) == 1) & estimated & (data.counts("item") >= min(20, len(data.persons)))
    if constant.any():
        warn(
            f"Everyone gave the same answer to items {listing(data.items[constant], 10)}. Their estimates "
            "lean on the prior and have wide intervals. Keep them, or remove them with .drop(items=...)."
        )
    unused = ~used & (np.arange(width) < categories[:, None])
    unused &= (estimated & ~constant & (categories > 2))[:, None]
    if unused.any():
        scales = data.scales
        places = (f"{scales[i].labels[k]!r} on {data.items[i]}" for i, k in np.argwhere(unused))
        warn(
            f"Nobody chose category {listing(places)}. Each keeps its place, and its thresholds lean on the "
            "prior. To merge categories, or to give an item its own scale, use scores=."
        )

    n_persons, size = len(data.persons), len(data.persons) + len(data.items)
    links = sparse.coo_array((np.ones(len(data), bool), (data.person, n_persons + data.item)), (size, size))
    island = connected_components(links, directed=False)[1][n_persons:]
    adrift = np.setdiff1d(island[data.counts("item") > 0], island[~estimated])
    if len(adrift) > estimated.all():
        examples = [data.items[np.argmax(island == one)] for one in adrift[:5]]
        warn(
            "The data fall into sets with no person or item in common (for example those of items "
            f"{listing(examples)}), so only the prior links their scales: it takes their persons to be "
            "alike. Add common items or anchors before comparing across sets."
        )


def warn_of_opposed_items(data: Responses, scorer: np.ndarray, traits: np.ndarray) -> None:
    """Name the items that run against the others. `scorer` numbers each response's person and trait.

    Where many do, every item correlates negatively with its rest. So items are turned, the worst first, until they
    agree, and only then judged.
    """
    above, signs = above_item_means(data.item, data.points), np.ones(len(data.items))
    # Options without a key have no direction.
    above *= np.array(
        [
            item in data.codebook.rules.key or not s.is_nominal
            for item, s in zip(data.items.tolist(), data.scales, strict=True)
        ]
    )[data.item]
    for _ in range(_MAX_TURNS):
        turned = above * signs[data.item]
        rest = correlations(data.item, turned, rest_scores(scorer, data.item, turned), len(signs))
        clarity = np.nan_to_num(rest * np.sqrt(data.counts("item")))
        against = np.flatnonzero(clarity < -1)
        if not len(against):
            break
        # Turning many at once could just swap the two sides.
        count = len(against) if 4 * len(against) <= len(signs) // len(np.unique(traits)) else -(-len(against) // 4)
        signs[against[np.argsort(clarity[against])[:count]]] *= -1
    few = []
    for trait in np.unique(traits):
        minority, majority = sorted(((traits == trait) & (signs == sign) for sign in (-1, 1)), key=np.sum)
        smaller, larger = (data.items[side & (clarity > CLEAR)].tolist() for side in (minority, majority))
        if smaller and 2 * len(smaller) > len(larger) and 2 * minority.sum() > majority.sum():
            warn(
                f"The items fall into two sets that run in opposite directions: {listing(smaller, 20)}; and "
                f"{listing(larger, 20)}. One set must be reversed: list in reverse= the one on which a high score "
                "means less of the trait, or give signed=True."
            )
        else:
            few += smaller
    if few:
        warn(
            f"Items {listing(few, 10)} correlate negatively with the other items, which takes signed=True or a "
            "nominal model to express. Check their key, list them in reverse=, or remove them with .drop(items=...)."
        )
