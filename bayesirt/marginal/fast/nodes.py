"""The quadrature grid, which is laid anew for every value of the parameters.

The trapezoid rule on an even grid converges exponentially, wherever the grid is placed: with spacing
equal to a Gaussian integrand's SD its relative error is 5e-9. So the nodes can follow the parameters
while the gradient treats them as fixed, and the integral stays right as the persons' SD nears zero.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import jit

# A smaller SD is integrated as this one, which adds 1e-6 to the persons' variance at most.
MIN_LOG_SD = float(np.log(1e-3))
# Beyond these sizes the parameters are absurd, and are rejected rather than integrated.
_MAX_WINDOW = 20_000
_MAX_TABLE = 60_000_000


class Grid(NamedTuple):
    """`fineness` nodes to the narrowest possible posterior SD, out to `reach` SDs from a person's mean.

    That is safe wherever the parameters are, but most posteriors are far wider. With a `size`, a person has that many
    nodes whatever the items, or more only if the populations' SDs differ.
    """

    fineness: float = 1.0
    reach: float = 6.0
    size: int = 0

    def wider(self) -> "Grid":
        return self._replace(reach=self.reach * 1.25)

    def better(self) -> "Grid":
        """One against which this can be checked."""
        return Grid(self.fineness * 1.5, self.reach).wider()


class Nodes(NamedTuple):
    """The abilities at which the items are tabulated. A person is integrated over a window of their class's."""

    abilities: np.ndarray  # of one class after another; empty if the parameters are absurd
    class_starts: np.ndarray
    window_start: np.ndarray  # [class, person cell]
    window_size: np.ndarray  # [class]
    spacing: np.ndarray  # [class]
    widest: int  # of the windows


@jit
def lay_nodes(
    grid: Grid, mean: np.ndarray, log_sd: np.ndarray, curvature: np.ndarray, n_rows: int, width: int
) -> Nodes:
    """The nodes for persons whose log-likelihood bends by at most `curvature`, which has a value for each class.

    The kernels read `width` nodes at a time.
    """
    n_classes, n_cells = mean.shape
    starts, sizes = np.zeros(n_classes + 1, np.int64), np.zeros(n_classes, np.int64)
    window_start = np.empty((n_classes, n_cells), np.int64)
    spacing, lowest, widest = np.empty(n_classes), np.empty(n_classes), 0
    for k in range(n_classes):
        low, high, narrow, wide = np.inf, -np.inf, np.inf, MIN_LOG_SD
        for cell in range(n_cells):
            floored = max(log_sd[k, cell], MIN_LOG_SD)
            low, high = min(low, mean[k, cell]), max(high, mean[k, cell])
            narrow, wide = min(narrow, floored), max(wide, floored)
        step = 1 / (grid.fineness * np.sqrt(np.exp(-2 * narrow) + curvature[k]))
        size = width * np.ceil((2 * grid.reach * np.exp(wide) / step + 1) / width)
        if grid.size:
            size = max(size, grid.size)
            step = 2 * grid.reach * np.exp(wide) / (size - 1)
        span = width * np.ceil(np.rint((high - low) / step) / width) + size
        if not (size < _MAX_WINDOW and min(span, n_cells * size) * n_rows < _MAX_TABLE):
            return Nodes(np.empty(0), starts, window_start, sizes, spacing, 0)
        # Cells share one lattice, unless they lie so far apart that a window each takes fewer nodes.
        is_shared = span < n_cells * size
        for cell in range(n_cells):
            window_start[k, cell] = starts[k] + int(np.rint((mean[k, cell] - low) / step) if is_shared else cell * size)
        starts[k + 1] = starts[k] + int(min(span, n_cells * size))
        sizes[k], spacing[k], lowest[k], widest = int(size), step, low, max(widest, int(size))

    abilities = np.empty(starts[-1])
    for k in range(n_classes):
        middle, count = (sizes[k] - 1) / 2, starts[k + 1] - starts[k]
        for q in range(count):
            if count < n_cells * sizes[k]:
                abilities[starts[k] + q] = lowest[k] + (q - middle) * spacing[k]
            else:
                abilities[starts[k] + q] = mean[k, q // sizes[k]] + (q % sizes[k] - middle) * spacing[k]
    return Nodes(abilities, starts, window_start, sizes, spacing, widest)
