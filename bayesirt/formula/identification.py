"""Checks that the data can tell a model's terms apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from bayesirt.data.labels import is_nested
from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError, listing
from bayesirt.formula.standardise import Standard, standardise
from bayesirt.formula.syntax import label
from bayesirt.formula.terms import Term


@dataclass(frozen=True)
class Placed:
    """A term, with the formula it stands in."""

    parameter: str
    term: Term


def require_independent(blocks: Sequence[sparse.csc_array], names: Sequence[str], advice: str) -> None:
    """Refuse columns of which one is a combination of others, naming their terms."""
    matrix = sparse.hstack(blocks, "csc")
    lengths = np.sqrt(matrix.power(2).sum(axis=0))
    owners = np.array(names)
    if not lengths.all():
        raise ModelError(
            f"The model is not identified: {listing(dict.fromkeys(owners[lengths == 0]))} is constant, "
            "repeats another term, or has a combination of levels without responses. Remove or recode it."
        )
    matrix = matrix @ sparse.diags_array(1 / lengths)
    gram = sparse.csr_array(matrix.T @ matrix)
    # A factor's own columns never overlap, so the widest is eliminated without a dense matrix.
    widest = owners == pd.Series(owners).mode()[0]
    if gram[widest][:, widest].count_nonzero() > widest.sum():
        widest[:] = False
    cross = gram[widest][:, ~widest]
    if widest.all():
        return
    values, vectors = linalg.eigh((gram[~widest][:, ~widest] - cross.T @ cross).toarray())
    if values[0] < 1e-10:
        weights = np.zeros(len(owners))
        weights[~widest], weights[widest] = vectors[:, 0], cross @ vectors[:, 0]
        terms = dict.fromkeys(owners[np.abs(weights) > 1e-5 * np.abs(weights).max()])
        raise ModelError(f"The model is not identified: {listing(terms, 10)} are collinear. {advice}")


def term_names(parameter: str, term: Term) -> list[str]:
    """What to call the term of each coded column in a message."""
    return [f"{label(product)} (in {parameter})" for product in term.encoding.products]


def check_logit_coefficients(ability: Term, easiness: Term, data: Responses) -> None:
    """Both formulas add to one logit, so a term in one must not repeat terms in the other."""
    frame, _ = data.cells(ability.columns | easiness.columns | set(ability.encoding.example))
    weights = np.full(len(frame), 1 / len(frame))
    first, second = (_standard(term, frame, weights) for term in (ability, easiness))
    names = [term_names("ability", ability)[at] for at in ability.kept] + term_names("easiness", easiness)
    require_independent([first.residuals[:, ability.kept], second.residuals], names, "Keep each in one formula.")


def _standard(term: Term, frame: pd.DataFrame, weights: np.ndarray) -> Standard:
    return standardise(term.encoding, term.encoding.matrix(frame), weights)


def check_groups(placed: Sequence[Placed], data: Responses) -> None:
    """Refuse random effects that repeat each other, or a fixed factor, in terms that add together."""
    seen: list[tuple[str, np.ndarray, set[str]]] = []
    factors = [
        (f"{product[0]} (in {one.parameter})", data.cells(product[0].columns)[1])
        for one in placed
        if one.term.grouping is None
        for product in dict.fromkeys(one.term.encoding.products[at] for at in one.term.kept)
        if len(product) == 1
        and product[0] not in one.term.encoding.numeric
        and (product[0].is_column or product[0].categorical_column)
    ]
    for one in placed:
        if one.term.grouping is None:
            continue
        labels = set(one.term.encoding.labels)
        name = f"the effects of {one.term.grouping.label} (in {one.parameter})"
        codes = data.cells(one.term.grouping.columns)[1]
        for other, other_codes, other_labels in seen:
            if labels & other_labels and is_nested(codes, other_codes) and is_nested(other_codes, codes):
                raise ModelError(f"The model is not identified: {name} repeat {other}. Remove one.")
        for other, other_codes in factors:
            if "Intercept" in labels and is_nested(other_codes, codes):
                raise ModelError(
                    f"The model is not identified: the fixed term {other} leaves nothing for {name}. "
                    "Keep the fixed term or the random one."
                )
        seen.append((name, codes, labels))
