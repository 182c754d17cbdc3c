"""Scoring by a key: which answers are options, when letter case counts, and signs that the key does not fit."""

from collections.abc import Hashable, Iterable

from bayesirt.data.codebook import MANY_ANSWERS, Tally
from bayesirt.data.codes import MAX_CATEGORIES, OMITTED, Code, Rules, Scale, folded, is_spreadsheet_error, label_of
from bayesirt.errors import DataError, listing, warn

# With so many answers, an item on which all are the key in one case or another is not just easy.
_ENOUGH_FOR_TWINS = 15


def keyed_scales(rules: Rules, tally: Tally) -> dict[Hashable, Scale]:
    """The keyed items' scales. They share their options, so that one which nobody chose on an item is still known."""
    keyed = {item: answers for item, answers in tally.items() if item in rules.key}
    given = {code for item, answers in keyed.items() for code in (*answers, *rules.key[item])}
    options = frozenset(folded(code) for code in given if not is_spreadsheet_error(code))
    twins = _case_twins(rules, keyed)
    scores = {item: dict.fromkeys(rules.key[item], 1) | dict.fromkeys(twins.get(item, ()), 0) for item in keyed}
    return {item: Scale((0, 1), scores[item], is_stated=True, options=options) for item in keyed}


def option_scale(scale: Scale, answers: Iterable[Code]) -> Scale:
    """An item's scale for a nominal model. Under a key its categories are the options chosen, the key last."""
    given = set(answers)
    labels, scores = scale.labels, scale.scores
    if scale.options is not None:
        right = [code for code, score in scale.scores.items() if score != scale.is_reversed]
        wrong = [code for code in given if scale.score(code) == scale.is_reversed]
        # Of options that differ only in case, the capital names both, unless the key tells them apart.
        names = {code if code in scale.scores else folded(code): code for code in sorted(wrong, key=str, reverse=True)}
        distractors = sorted(names.values(), key=lambda code: (isinstance(code, str), folded(code)))
        labels = (*(distractors or ["(any other)"][: OMITTED not in given]), label_of(right, 1))
        scores = {code: k for k, code in enumerate(distractors)} | dict.fromkeys(right, len(labels) - 1)
    if OMITTED in given:
        labels, scores = (OMITTED, *labels), {code: score + 1 for code, score in scores.items()}
    if len(labels) > MAX_CATEGORIES:
        raise DataError(f"An item has {len(labels)} different answers; the limit for options is {MAX_CATEGORIES}.")
    return Scale(labels, scores, scale.is_stated, is_nominal=True)


def _variants(right: Iterable[Code], answers: Iterable[Code]) -> list[Code]:
    """The answers that are a right one in another letter case."""
    return [code for code in answers if code not in right and folded(code) in map(folded, right)]


def _case_twins(rules: Rules, keyed: Tally) -> dict[Hashable, list[Code]]:
    """For items whose options differ only in letter case, the wrong options that look like the key."""
    given = {code for answers in keyed.values() for code in answers}
    keys_given = given.intersection(code for right in rules.key.values() for code in right)
    is_single = {item: len(set(map(folded, answers))) == 1 for item, answers in keyed.items()}
    # Persons who type both cases do so on the other items too.
    types_both = any(len(set(map(folded, keyed[item]))) < len(keyed[item]) for item in keyed if not is_single[item])
    twins = {}
    for item, answers in keyed.items():
        is_only_choice = is_single[item] and not types_both and sum(answers.values()) >= _ENOUGH_FOR_TWINS
        if is_only_choice and not answers.keys().isdisjoint(rules.key[item]):
            twins[item] = _variants(rules.key[item], answers)
        elif not given.isdisjoint(rules.key[item]):
            twins[item] = _variants(rules.key[item], keys_given)
    return {item: codes for item, codes in twins.items() if codes}


def check_key(rules: Rules, tally: Tally) -> None:
    """Refuse a key in other codes than the answers, and warn of answers that a key may score wrongly."""
    keyed = {item: answers for item, answers in tally.items() if item in rules.key and answers}
    if not keyed:
        return
    given = {code for answers in keyed.values() for code in answers}
    keys = {code for item in keyed for code in rules.key[item]}
    options = set(map(folded, given))
    unused = [item for item in keyed if options.isdisjoint(map(folded, rules.key[item]))]
    are_other_kind = {isinstance(code, str) for code in given}.isdisjoint(isinstance(code, str) for code in keys)
    is_large = sum(sum(answers.values()) for answers in keyed.values()) >= MANY_ANSWERS
    if are_other_kind or (is_large and unused and (given <= {0, 1} or len(unused) > len(keyed) / 2)):
        raise DataError(
            f"key= has the answers {listing(sorted(map(repr, keys)), 8)}, but the responses are "
            f"{listing(sorted(map(repr, given)), 8)}, so items {listing(unused)} would be wrong for everyone. "
            "Give the key in the responses' codes, or leave it out if they are scored already."
        )
    if odd := _unlike_keys(keys, given):
        warn(
            f"The answers {listing(sorted(map(repr, odd)), 8)} are unlike any in the key, and score 0. "
            "List them in omitted= if that is meant, or in missing= if they are no response."
        )
    twins = _case_twins(rules, keyed)
    if twins:
        warn(
            f"The options of items {listing(twins)} seem to differ only in letter case, so the key's case counts "
            "there. To accept both cases, list both in key=."
        )
    words = [
        item
        for item, answers in keyed.items()
        if any(len(str(code)) > 1 and code not in twins.get(item, ()) for code in _variants(rules.key[item], answers))
    ]
    if words:
        warn(
            f"On items {listing(words)}, answers that differ from the key only in letter case are right. "
            "If they are other options, give those items' codes in scores=."
        )


def _unlike_keys(keys: set[Code], given: set[Code]) -> set[Code]:
    """Where the keys are options, such as A to D or 1 to 5, the answers that lie outside their run."""
    if any(len(str(code)) > 1 for code in keys):
        return set()
    places = {code: ord(str(folded(code))[0]) for code in keys | given if len(str(code)) == 1}
    run = {places[code] for code in keys}
    run |= set(range(min(run), max(run)))
    for step in (1, -1):
        end = max(run) if step > 0 else min(run)
        while (end := end + step) in places.values():
            run.add(end)
    return {code for code in given if places.get(code) not in run and not is_spreadsheet_error(code)}
