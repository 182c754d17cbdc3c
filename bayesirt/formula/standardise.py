"""The basis in which coefficients get their priors, free of the covariates' units and origins."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from bayesirt.formula.encoding import Encoding
from bayesirt.formula.syntax import Product


@dataclass(frozen=True)
class Standard:
    """Coefficients are ``basis @ centred``, and the priors are on `centred`."""

    basis: sparse.csr_array
    units: np.ndarray  # the size of a coefficient whose covariate moves the predictor by about 1
    constant: np.ndarray  # marks the columns that add up to 1 in every row
    residuals: sparse.csc_array  # the columns, the numeric ones centred and scaled


def standardise(encoding: Encoding, matrix: sparse.csr_array, weights: np.ndarray) -> Standard:
    """Centre each numeric term on the terms that it contains, and each factor on the intercept."""
    size = matrix.shape[1]
    numeric, columns = encoding.is_numeric(), matrix.tocsc()
    terms: dict[Product, list[int]] = {}
    for column, product in enumerate(encoding.products):
        terms.setdefault(product, []).append(column)
    whole = (at for at in terms.values() if not numeric[at[0]] and np.allclose(columns[:, at].sum(axis=1), 1))
    constant = np.isin(np.arange(size), next(whole, []))
    ones = sparse.csc_array(constant[:, None].astype(float))

    identity = sparse.eye_array(size, format="csc")
    bases: dict[Product, sparse.csc_array] = {}
    residuals: dict[Product, sparse.csc_array] = {}
    units = np.ones(size)
    for product, at in sorted(terms.items(), key=lambda term: len(term[0])):
        basis, own = identity[:, at], columns[:, at]
        if numeric[at[0]]:
            before = np.sqrt(weights @ own.power(2))
            lower = [other for other in bases if set(other) < set(product)]
            if lower or constant.any():
                spanned = any(constant[terms[other][0]] for other in lower) or not constant.any()
                below = sparse.hstack([bases[other] for other in lower] + [ones] * (not spanned), "csc")
                known = sparse.hstack([residuals[o] for o in lower] + [columns @ ones] * (not spanned), "csc")
                shares = _regress(own, known, weights)
                basis, own = basis - below @ shares, own - known @ shares
            after = np.sqrt(weights @ own.power(2))
            # What is left of a constant is rounding error; as zeros it shows up as not identified.
            own = own @ sparse.diags_array(1.0 * (after > 1e-10 * before))
            units[at] = 1 / (2 * np.sqrt((after**2).sum()) or 1)
        bases[product], residuals[product] = sparse.csc_array(basis), sparse.csc_array(own)

    basis = sparse.hstack([bases[product] for product in terms], "csc")
    if constant.sum() == 1:
        basis = basis - ones @ sparse.csr_array([(weights @ columns) * ~(numeric | constant)])
    scaled = sparse.hstack([residuals[product] for product in terms], "csc") @ sparse.diags_array(units)
    return Standard(sparse.csr_array(basis), units, constant, sparse.csc_array(scaled))


def _regress(targets: sparse.csc_array, known: sparse.csc_array, weights: np.ndarray) -> sparse.csc_array:
    weighted = known.T @ sparse.diags_array(weights)
    gram = weighted @ known
    # The ridge only keeps collinear terms solvable until the identification check names them.
    gram = gram + sparse.diags_array(np.where(gram.diagonal() > 0, 1e-14 * gram.diagonal(), 1))
    shares = spsolve(sparse.csc_array(gram), sparse.csc_array(weighted @ targets))
    return sparse.csc_array(shares.reshape(known.shape[1], targets.shape[1]))
