"""A Gaussian approximation of the likelihood, factorised block by block for `kernels.whitening`."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg, lsqr

from bayesirt.graph.mode import Block, Surface, blocks_of
from bayesirt.kernels import whitening
from bayesirt.kernels.packing import Packed

# Dense blocks cost the square of their total size in every gradient.
_MAX_DENSE = 500
_MAX_DENSE_PERSONS = 60


def factor_rows(blocks: list[Block]) -> dict[int, int]:
    """For each block of effects, by its first position, where its row of a Cholesky factor starts."""
    random = [block for block in blocks if block.effects is not None]
    lengths = [block.column + 1 if block.effects.correlation else 1 for block in random]  # type: ignore[union-attr]
    return {int(block.index[0]): sum(lengths[:at]) for at, block in enumerate(random)}


def _arrange(blocks: list[Block], n_responses: int) -> tuple[list[Block], list[Block]]:
    """The blocks treated jointly, in order, and the large ones whose elements are treated one by one.

    Each block is whitened with the later ones averaged out at their reference SDs. So factors with few
    levels, whose SDs are least certain, come first, and the coefficients, which have none, last.
    """
    total = sum(len(block.index) for block in blocks)
    dense, large, used = list[Block](), list[Block](), 0
    for block in sorted(blocks, key=lambda b: len(b.index) * (b.effects.width if b.effects else 1)):
        size = len(block.index) * (block.effects.width if block.effects else 1)
        if block.column:
            (dense if dense and dense[-1].effects is block.effects else large).append(block)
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


def _collapse(surface: Surface, dense: np.ndarray, large: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The dense positions' precision with the large ones averaged out, and how those follow the dense."""
    precision, scale = surface.prior_sd**-2, surface.scale[large]

    def among_large(vector: np.ndarray) -> np.ndarray:
        direction = np.zeros(len(surface.x))
        direction[large] = scale * vector
        return scale * (surface.bend(direction) + precision * direction)[large]

    system = LinearOperator((len(large), len(large)), among_large, dtype=float)
    follow, bent = np.zeros((len(large), len(dense))), np.zeros((len(surface.x), len(dense)))
    for j, position in enumerate(dense):
        direction = np.zeros(len(surface.x))
        direction[position] = 1
        if len(large):
            follow[:, j] = -scale * cg(system, scale * surface.bend(direction)[large], rtol=3e-3, maxiter=30)[0]
            direction[large] = follow[:, j]
        bent[:, j] = surface.bend(direction) + precision * direction
    joint = bent[dense] + follow.T @ bent[large]
    # Where the likelihood curves the wrong way, fall back on the prior.
    sd = np.minimum(surface.prior_sd[dense], 10)
    values, vectors = linalg.eigh(((joint + joint.T) / 2 - np.diag(precision[dense])) * np.outer(sd, sd))
    return (vectors * np.maximum(values, 0)) @ vectors.T / np.outer(sd, sd) + np.diag(precision[dense]), follow


def factorise(surface: Surface) -> Packed:
    """The constants of the whitening kernel."""
    blocks = blocks_of(surface.likelihood)
    dense_blocks, large_blocks = _arrange(blocks, len(surface.likelihood.layout.design.data))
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
        own, coupling = joint[start:stop, start:stop], joint[start:stop, :start]
        values, vectors = linalg.eigh(own)
        values = np.maximum(values, precision[block.index].min())
        curvature[start:stop] = values
        linear[start:stop] = vectors.T @ joint[start:stop, :stop] @ surface.x[dense[:stop]]
        turned = vectors.T @ coupling
        couplings[start] = turned, vectors.T
        joint, stop = joint[:start, :start] - turned.T @ (turned / values[:, None]), start

    curvature[len(dense) :] = surface.scale[large] ** -2
    coupling = -curvature[len(dense) :, None] * follow
    linear[len(dense) :] = curvature[len(dense) :] * surface.x[large] + coupling @ surface.x[dense]

    rows, fields, matrices = factor_rows(blocks), [], [np.zeros(0)]
    start = 0
    for block in (*dense_blocks, *large_blocks):
        stop = start + len(block.index)
        own, vectors = (
            couplings[start] if start < len(dense) else (coupling[start - len(dense) : stop - len(dense)], None)
        )
        if block.effects is not None:
            # The kernel adds the prior's precision at the current SD.
            curvature[start:stop] = np.maximum(curvature[start:stop] - precision[block.index], 0)
        at = sum(map(np.size, matrices))
        column = block.column if block.effects is not None and block.effects.correlation else 0
        row = rows[int(block.index[0])] if block.effects is not None else -1
        fields.append([start, stop - start, own.shape[1], at, -1 if vectors is None else at + own.size, row, column])
        matrices += [own.ravel()] if vectors is None else [own.ravel(), vectors.ravel()]
        start = stop
    return Packed.of(
        {
            whitening.ORDER: order,
            whitening.BLOCKS: np.array(fields, dtype=int),
            whitening.CURVATURE: curvature,
            whitening.LINEAR: linear,
            whitening.MATRICES: np.concatenate(matrices),
        }
    )


def whitened(surface: Surface, packed: Packed, x: np.ndarray) -> np.ndarray:
    """Roughly where the parameters `x` lie in whitened coordinates, at the mode's SDs."""
    size, factor = surface.likelihood.layout.size, []
    for block in blocks_of(surface.likelihood):
        if block.effects is not None:
            factor += [0.0] * (block.column if block.effects.correlation else 0) + [surface.prior_sd[block.index[0]]]

    def forward(z: np.ndarray) -> np.ndarray:
        return whitening.forward(np.concatenate([z, factor]), packed.ints, packed.floats)

    def transposed(by_x: np.ndarray) -> np.ndarray:
        joined = np.concatenate([origin, [0], by_x, np.zeros(2 * size), np.zeros(size), factor])
        return whitening.pullback(joined, packed.ints, packed.floats)[:size]

    origin = forward(np.zeros(size))
    linear = LinearOperator((size, size), lambda z: (forward(z) - origin)[1 : 1 + size], transposed, dtype=float)
    return lsqr(linear, x[:size] - origin[1 : 1 + size], iter_lim=500)[0]
