"""Settling a codebook: from the user's keywords, else from anchors or a fit, and only else from the answers.

Answers are the weakest evidence, since they show only the categories that these persons happened to use. So
reading settles a first codebook and refuses only what is wrong under any model. A model settles it again, once
it is known whether there are anchors. A code that is left out of the codebook is an error wherever it occurs.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise

from bayesirt.data.codebook import MANY_ANSWERS, Answers, Codebook, Tally
from bayesirt.data.codes import MAX_CATEGORIES, Code, Rules, Scale, codes_in, label_of
from bayesirt.data.keys import keyed_scales, option_scale
from bayesirt.errors import DataError, listing, warn

# For each anchored item, the labels of its categories; None where the anchors do not give one.
type AnchoredLabels = Mapping[Hashable, tuple[Code | None, ...]]

ADVICE = (
    "List codes for no response in missing=, give the whole scale or map other codes with scores=, or give key=. "
    "If a whole column is no item, name the items with items=."
)
# A category chosen this often is rarely followed by one that nobody chose.
_WELL_USED = 15
_USUAL_MISSING_CODES = frozenset([7, 8, 9])
_LONGEST_USUAL_SCALE = 5


def settle_on_reading(rules: Rules, answers: Answers) -> Codebook:
    """The first codebook. It keeps codes after a gap, unless they are plainly no ratings."""
    tally = answers.tally(rules)
    counts = _pooled(tally, [item for item in tally if item not in rules.scores and item not in rules.key])
    doubtful = _after_gap(counts)
    is_plain = counts.total() >= MANY_ANSWERS and max(doubtful, default=0) > _LONGEST_USUAL_SCALE
    scales = _stated(rules, tally)
    return _completed(rules, tally, scales, counts.keys() - doubtful if is_plain else counts.keys(), shared=())


def settle_for_model(
    rules: Rules, answers: Answers, kinds: Mapping[Hashable, str], anchors: AnchoredLabels
) -> Codebook:
    """The codebook that is fitted. `kinds` says what each item's categories are, as `Family.categories` does."""
    tally = answers.tally(rules)
    scales = _stated(rules, tally)
    nominal = [item for item, kind in kinds.items() if kind == "options"]
    upper_labels = {item: labels[1:] for item, labels in anchors.items() if kinds[item] != "options"}
    anchored = _anchored(rules, tally, upper_labels, scales)
    for item in (item for item in nominal if item in anchors):
        keyed = scales[item] if item in rules.key else None
        anchored[item] = adopted(item, keyed, rules, _anchored_options(item, anchors[item]), "the anchors")
    counts = _pooled(tally, [item for item in tally if item not in scales and item not in anchored])
    # New items are rated like the anchors beside them, whichever categories these persons used.
    counts.update({code: 0 for item in anchored.keys() - scales.keys() for code in _whole(anchored[item].scores)})
    doubtful = set(counts) if min(counts, default=0) > 2 else _after_gap(counts)
    shared = [item for item, kind in kinds.items() if kind == "ratings"]
    scales = _completed(rules, tally, scales | anchored, counts.keys() - doubtful, shared).scales
    if unanchored := [item for item in nominal if item not in anchors]:
        with_omissions = answers.tally(rules, with_omissions=True)
        scales |= {item: option_scale(scales[item], with_omissions[item]) for item in unanchored}
    return Codebook(rules, scales)


def adopted(item: Hashable, stated: Scale | None, rules: Rules, reference: Scale, whose: str) -> Scale:
    """An item's scale where anchors or a fit have one. `stated` is that from the user's `rules`, if any."""
    if reference.is_nominal and (stated is None or stated.options is not None or _is_among(stated, reference)):
        keys = (
            [] if stated is None or stated.options is None else [code for code in stated.scores if stated.scores[code]]
        )
        if any(reference.score(code) != len(reference.labels) - 1 for code in keys):
            raise DataError(f"Item {item} has another key here than in {whose}, whose options it must have.")
        return reference
    if stated is None:
        return _directed(item, rules, reference, whose)
    # A reversal is remembered like any other keyword that is not given. A new key says itself what is right.
    if reference.is_reversed and not rules.states_reverse and not _agree(stated, reference):
        if _agree(stated.mirrored(), reference):
            stated = stated.mirrored()
        elif stated.options is None:
            raise DataError(
                f"Item {item} is reversed in {whose}, and has other codes here. List the items that are to be "
                "reversed in reverse=, or give reverse=[] if the scores run the right way as they are."
            )
    if len(stated.labels) == len(reference.labels):
        return stated
    for candidate in (reference, reference.mirrored()):
        if _agree(stated, candidate):
            return candidate
    raise DataError(
        f"Item {item} has {len(stated.labels)} categories here ({listing(stated.labels, 10)}), and "
        f"{len(reference.labels)} in {whose}. Give scores= with as many."
    )


def _directed(item: Hashable, rules: Rules, reference: Scale, whose: str) -> Scale:
    """The reference's scale, in the direction that `reverse=` gives if it gives any."""
    is_listed = item in rules.reverse
    if not rules.states_reverse or is_listed == reference.runs_down:
        return reference
    if is_listed or not rules.reverse:
        return reference.mirrored() if is_listed or reference.is_reversed else reference
    if not reference.is_reversed:
        return reference  # its direction came from scores=, which is remembered
    raise DataError(
        f"Item {item} is reversed in {whose}, but reverse= lists only others. List it too. If its codes are "
        "already reversed in this data, state them from lowest to highest in scores=."
    )


def _is_among(first: Scale, second: Scale) -> bool:
    return all(second.score(code) is not None for code in first.scores)


def _agree(first: Scale, second: Scale) -> bool:
    """Whether one scale's codes are among the other's, and are ordered and merged alike."""
    common = first.scores.keys() & second.scores.keys()
    if len(common) < min(len(first.scores), len(second.scores)) or not common:
        return False
    pairs = sorted({(first.scores[code], second.scores[code]) for code in common})
    return all(a < c and b < d for (a, b), (c, d) in pairwise(pairs))


# From the keywords


def _stated(rules: Rules, tally: Tally) -> dict[Hashable, Scale]:
    scales = {item: rules.scores[item] for item in tally if item in rules.scores} | keyed_scales(rules, tally)
    return {item: scale.mirrored() if item in rules.reverse else scale for item, scale in scales.items()}


# From the anchors


def _anchored(
    rules: Rules, tally: Tally, anchors: AnchoredLabels, stated: Mapping[Hashable, Scale]
) -> dict[Hashable, Scale]:
    """The scales of anchored ordinal items, from the labels of all their categories but the lowest."""
    unlabelled = [item for item, upper in anchors.items() if None in upper and item not in stated]
    origin = _origin({item: len(anchors[item]) + 1 for item in unlabelled}, tally)
    scales = {}
    for item, upper in anchors.items():
        if None in upper:
            reference = Scale.counting(origin, origin + len(upper))
            reference = replace(reference, scores={}) if item in stated else reference
        else:
            reference = _labelled(tuple(label for label in upper if label is not None), rules.scores.get(item))
        scales[item] = adopted(item, stated.get(item), rules, reference, "the anchors")
    return scales


def _anchored_options(item: Hashable, labels: tuple[Code | None, ...]) -> Scale:
    if None in labels:
        raise DataError(f"The anchors of item {item} need the columns option_1, option_2, ... and reference.")
    named = tuple(label for label in labels if label is not None)
    scores = {code: k for k, label in enumerate(named) for code in (*codes_in(label), label)}
    return Scale(named, scores, is_stated=True, is_nominal=True)


def _origin(sizes: Mapping[Hashable, int], tally: Tally) -> int:
    """The lowest code of anchors that have no labels: 0 or 1, where the answers rule the other out."""
    if any(0 in tally[item] for item in sizes):
        return 0
    if any(size in tally[item] for item, size in sizes.items()):
        return 1
    if max(sizes.values(), default=2) == 2:
        return 0
    size = max(sizes.values())
    raise DataError(
        f"The anchors do not name their categories, and the answers fit both 0 to {size - 1} and 1 to {size}. "
        "State the scale with scores=, or give the anchors the columns category_1, category_2, ..."
    )


def _labelled(upper: tuple[Code, ...], stated: Scale | None) -> Scale:
    """A scale from the labels of all categories but the lowest, which continues their run."""
    known = {} if stated is None else stated.scores
    # Words that hold an "or" may be one code or several.
    merged = [
        codes if all(code in known or isinstance(code, int) for code in codes) else [label]
        for label, codes in zip(upper, map(codes_in, upper), strict=True)
    ]
    scores = {code: k for k, codes in enumerate(merged, start=1) for code in codes}
    if len(_whole(scores)) == len(scores) and (len(upper) > 1 or len(scores) == 1):
        for step in (-1,) if list(scores) == [0] else (1, -1):
            run = [code for codes in merged for code in sorted(_whole(codes), reverse=step < 0)]
            if all(following - code == step for code, following in pairwise(run)):
                return Scale((run[0] - step, *upper), {run[0] - step: 0} | scores, is_reversed=step < 0)
    others = [code for code in known if code not in scores]
    if len({known[code] for code in others}) != 1:
        others = []
    scale = Scale((label_of(others, 0), *upper), dict.fromkeys(others, 0) | scores)
    is_opposed = stated is not None and not _agree(stated, scale) and _agree(stated.mirrored(), scale)
    return replace(scale, is_reversed=is_opposed)


# From the answers


def _whole(codes: Iterable[Code]) -> list[int]:
    """The codes that could be scores as they are."""
    return [code for code in codes if isinstance(code, int) and 0 <= code < MAX_CATEGORIES]


def _pooled(tally: Tally, items: Iterable[Hashable]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for item in items:
        counts.update({code: tally[item][code] for code in _whole(tally[item])})
    return counts


def _after_gap(counts: Counter[int]) -> set[int]:
    """The codes beyond the first gap that chance does not explain. They usually mean no response."""
    for below, above in pairwise(sorted(counts)):
        beyond = {code for code in counts if code >= above}
        is_suspect = counts[below] >= _WELL_USED or beyond <= _USUAL_MISSING_CODES
        if above - below > (1 if is_suspect else 2):
            return beyond
    return set()


def _completed(
    rules: Rules, tally: Tally, known: Mapping[Hashable, Scale], ratings: Iterable[int], shared: Iterable[Hashable]
) -> Codebook:
    """With a scale for each other item. They share their lowest code, 0 or 1, and end at the item's highest.

    The `shared` items all end at the highest of any of them.
    """
    ratings, shared = set(ratings), set(shared)
    theirs = (code for item in shared for code in (known[item].scores if item in known else tally[item]))
    shared_top = max(ratings.intersection(theirs), default=1)
    top = max(ratings | {1})
    lowest = 1 if 0 not in ratings and top > 1 else 0
    scales = {}
    for item, answers in tally.items():
        if item in known:
            scales[item] = known[item]
            continue
        highest = max(lowest + 1, shared_top if item in shared else 0, *ratings.intersection(answers))
        # A rating is mirrored about the middle of the whole scale, even if nobody used its top.
        scale = Scale.counting(lowest, top if item in rules.reverse and highest > 1 and item not in shared else highest)
        scales[item] = scale.mirrored() if item in rules.reverse else scale
    return Codebook(rules, scales)


def warn_of_rare_zeros(codebook: Codebook, tally: Tally) -> None:
    """Warn where a few zeros, which may mean no response, add a category below a scale that starts at 1."""
    counts = _pooled(tally, [item for item in tally if not codebook.scales[item].is_stated])
    if max(counts, default=0) > 2 and 0 < counts[0] <= min(0.03 * counts.total(), counts[1] / 4):
        warn(
            f"Only {counts[0]} of {counts.total():,} responses are 0, and they add a lowest category to every item. "
            f"If 0 means no response, give missing=[0]; if it is a rating, give scores=range({max(counts) + 1})."
        )
