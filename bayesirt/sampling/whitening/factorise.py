"""A Gaussian approximation of the likelihood, factorised block by block for the whitening `map`."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg, lsqr

from bayesirt.marginal.fast.boundary import pack
from bayesirt.sampling.whitening.map import BLOCK, MAP, NONE, PULLBACK, Coordinates, Sensitivities, Whitening
from bayesirt.sampling.whitening.mode import Block, Surface

# Dense blocks cost the square of their total size in every gradient.
_MAX_DENSE = 500
_MAX_DENSE_PERSONS = 60


def _arrange(blocks: list[Block], n_responses: int) -> tuple[list[Block], list[Block]]:
    """The blocks treated jointly, in order, and the large ones whose elements are treated one by one.

    Each block is whitened with the later ones averaged out at their reference SDs. So factors with few
    levels, whose SDs are least certain, come first, and the coefficients, which have none, last.
    """

    def group_size(block: Block) -> int:
        return len(block.index) * (block.group.width if block.group else 1)

    total = sum(len(block.index) for block in blocks)
    dense, large, used = list[Block](), list[Block](), 0
    for block in sorted(blocks, key=group_size):
        size = group_size(block)
        if block.place_in_group:  # it goes where the group's first term went
            (dense if dense and dense[-1].group is block.group else large).append(block)
        elif (
            used + size > _MAX_DENSE
            or (used + size) * total > max(_MAX_DENSE**2, 40 * n_responses) + 10 * total
            or (block.effects is not None and block.effects.personal and size > _MAX_DENSE_PERSONS)
        ):
            large.append(block)
        else:
            dense.append(block)
            used += size
    fixed = [block.index for block in dense if block.effects is None]
    joined = [Block(np.concatenate(fixed))] if fixed else []
    return [block for block in dense if block.effects is not None] + joined, large


def followed(surface: Surface, leader: int, followers: np.ndarray, steps: int = 30) -> np.ndarray:
    """The direction in which one position moves by 1, and some others go to their best values given that."""
    precision, scale = surface.prior_sd**-2, surface.scale[followers]

    def among_followers(vector: np.ndarray) -> np.ndarray:
        moved = np.zeros(len(surface.x))
        moved[followers] = scale * vector
        return scale * (surface.bend(moved) + precision * moved)[followers]

    direction = np.zeros(len(surface.x))
    direction[leader] = 1
    if len(followers):
        system = LinearOperator((len(followers),) * 2, among_followers, dtype=float)
        direction[followers] = (
            -scale * cg(system, scale * surface.bend(direction)[followers], rtol=3e-3, maxiter=steps)[0]
        )
    return direction


def _collapse(surface: Surface, dense: np.ndarray, large: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The dense positions' precision with the large ones averaged out, and how those follow the dense."""
    precision = surface.prior_sd**-2
    follow, bent = np.zeros((len(large), len(dense))), np.zeros((len(surface.x), len(dense)))
    for j, position in enumerate(dense):
        direction = followed(surface, position, large)
        follow[:, j] = direction[large]
        bent[:, j] = surface.bend(direction) + precision * direction
    joint = bent[dense] + follow.T @ bent[large]
    # Where the likelihood curves the wrong way, fall back on the prior.
    sd = np.minimum(surface.prior_sd[dense], 10)
    values, vectors = linalg.eigh(((joint + joint.T) / 2 - np.diag(precision[dense])) * np.outer(sd, sd))
    return (vectors * np.maximum(values, 0)) @ vectors.T / np.outer(sd, sd) + np.diag(precision[dense]), follow


def factorise(surface: Surface, blocks: list[Block]) -> np.ndarray:
    """The packed constants of the whitening map."""
    dense_blocks, large_blocks = _arrange(blocks, len(surface.rule.design.data))
    dense, large = (
        np.concatenate([np.zeros(0, int), *(b.index for b in part)]) for part in (dense_blocks, large_blocks)
    )
    joint, follow = _collapse(surface, dense, large)
    order, precision = np.concatenate([dense, large]), surface.prior_sd**-2
    curvature, linear = np.zeros(len(order)), np.zeros(len(order))
    couplings: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}

    stop = len(dense)
    for block in reversed(dense_blocks):
        start = stop - len(block.index)
        within, coupling = joint[start:stop, start:stop], joint[start:stop, :start]
        values, vectors = linalg.eigh(within)
        values = np.maximum(values, precision[block.index].min())
        curvature[start:stop] = values
        linear[start:stop] = vectors.T @ joint[start:stop, :stop] @ surface.x[dense[:stop]]
        turned = vectors.T @ coupling
        couplings[start] = turned, vectors.T
        joint, stop = joint[:start, :start] - turned.T @ (turned / values[:, None]), start

    curvature[len(dense) :] = surface.scale[large] ** -2
    coupling = -curvature[len(dense) :, None] * follow
    linear[len(dense) :] = curvature[len(dense) :] * surface.x[large] + coupling @ surface.x[dense]

    records, matrices = np.zeros(len(dense_blocks) + len(large_blocks), BLOCK), [np.zeros(0)]
    start = 0
    for record, block in zip(records, (*dense_blocks, *large_blocks), strict=True):
        stop, used = start + len(block.index), sum(map(np.size, matrices))
        to_earlier, rotation = couplings.get(start) or (coupling[start - len(dense) : stop - len(dense)], None)
        if block.effects is not None:
            # The kernel adds the prior's precision at the current SD.
            curvature[start:stop] = np.maximum(curvature[start:stop] - precision[block.index], 0)
        record["start"], record["size"], record["term"] = start, stop - start, block.n_correlated_before
        record["n_before"], record["coupling"] = to_earlier.shape[1], used
        record["rotation"] = NONE if rotation is None else used + to_earlier.size
        record["factor_row"] = block.factor_row
        matrices += [to_earlier.ravel()] if rotation is None else [to_earlier.ravel(), rotation.ravel()]
        start = stop
    return pack(Whitening(order, records, curvature, linear, np.concatenate(matrices)))


def rough_draws(surface: Surface, constants: np.ndarray, n: int) -> np.ndarray:
    """Vectors from the Gaussian approximation. Its scales vary by twice their SD given all else."""
    rng, size, factors = np.random.default_rng(0), surface.rule.vector.n_parameters, surface.factors()
    found = surface.x + 2 * surface.scale * rng.normal(size=(n, len(surface.x)))
    for x in found if size else ():
        x[:size] = MAP(Coordinates(rng.normal(size=size), factors, constants), (1, size, size, size)).parameters
    return np.array([surface.vector_at(x) for x in found])


def whitened(surface: Surface, constants: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Roughly where the parameters `x` lie in whitened coordinates, at the mode's SDs."""
    size, factors = surface.rule.vector.n_parameters, surface.factors()
    origin = MAP(Coordinates(np.zeros(size), factors, constants), (1, size, size, size))

    def forward(z: np.ndarray) -> np.ndarray:
        return MAP(Coordinates(z, factors, constants), (1, size, size, size)).parameters - origin.parameters

    def transposed(d_parameters: np.ndarray) -> np.ndarray:
        given = Sensitivities(
            np.zeros(size), factors, origin.standard, origin.pull, np.zeros(1), d_parameters, constants
        )
        return PULLBACK(given, (size, len(factors))).d_whitened

    linear = LinearOperator((size, size), forward, transposed, dtype=float)
    return lsqr(linear, x[:size] - origin.parameters, iter_lim=500)[0]
