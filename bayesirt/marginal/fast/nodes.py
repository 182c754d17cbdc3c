"""The quadrature grid, which is laid anew for every value of the parameters.

The trapezoid rule on an even grid converges exponentially, wherever the grid is placed: with spacing
equal to a Gaussian integrand's SD its relative error is 5e-9. So the nodes can follow the parameters
while the gradient treats them as fixed, and the integral stays right as the persons' SD nears zero.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import jit
from bayesirt.marginal.fast.lanes import WIDTH

# A smaller SD is integrated as this one, which adds 1e-6 to the persons' variance at most.
MIN_LOG_SD = float(np.log(1e-3))
# Beyond these sizes the parameters are absurd, and are rejected rather than integrated.
_MAX_WINDOW = 20_000
_MAX_TABLE = 60_000_000


class Grid(NamedTuple):
    """`fineness` nodes to the narrowest possible posterior SD, out to `reach` SDs from a person's mean."""

    fineness: float = 1.0
    reach: float = 6.0

    def finer(self) -> "Grid":
        return Grid(self.fineness * 2, self.reach)

    def wider(self) -> "Grid":
        return Grid(self.fineness, self.reach * 1.25)


class Nodes(NamedTuple):
    """The abilities at which the items are tabulated. A person is integrated over a window of their class's."""

    abilities: np.ndarray  # of one class after another; empty if the parameters are absurd
    class_starts: np.ndarray
    window_start: np.ndarray  # [class, person cell]
    window_size: np.ndarray  # [class]


@jit
def lay_nodes(grid: Grid, mean: np.ndarray, log_sd: np.ndarray, curvature: np.ndarray, n_rows: int) -> Nodes:
    """The nodes for persons whose log-likelihood bends by at most `curvature`, which has a value for each class."""
    n_classes, n_cells = mean.shape
    starts, sizes = np.zeros(n_classes + 1, np.int64), np.zeros(n_classes, np.int64)
    window_start = np.empty((n_classes, n_cells), np.int64)
    spacing, lowest = np.empty(n_classes), np.empty(n_classes)
    for k in range(n_classes):
        low, high, narrow, wide = np.inf, -np.inf, np.inf, MIN_LOG_SD
        for cell in range(n_cells):
            floored = max(log_sd[k, cell], MIN_LOG_SD)
            low, high = min(low, mean[k, cell]), max(high, mean[k, cell])
            narrow, wide = min(narrow, floored), max(wide, floored)
        step = 1 / (grid.fineness * np.sqrt(np.exp(-2 * narrow) + curvature[k]))
        # The kernels read nodes a whole set of lanes at a time.
        size = WIDTH * np.ceil((2 * grid.reach * np.exp(wide) / step + 1) / WIDTH)
        span = WIDTH * np.ceil(np.rint((high - low) / step) / WIDTH) + size
        if not (size < _MAX_WINDOW and min(span, n_cells * size) * n_rows < _MAX_TABLE):
            return Nodes(np.empty(0), starts, window_start, sizes)
        # Cells share one lattice, unless they lie so far apart that a window each takes fewer nodes.
        is_shared = span < n_cells * size
        for cell in range(n_cells):
            window_start[k, cell] = starts[k] + int(np.rint((mean[k, cell] - low) / step) if is_shared else cell * size)
        starts[k + 1] = starts[k] + int(min(span, n_cells * size))
        sizes[k], spacing[k], lowest[k] = int(size), step, low

    abilities = np.empty(starts[-1])
    for k in range(n_classes):
        middle, count = (sizes[k] - 1) / 2, starts[k + 1] - starts[k]
        for q in range(count):
            if count < n_cells * sizes[k]:
                abilities[starts[k] + q] = lowest[k] + (q - middle) * spacing[k]
            else:
                abilities[starts[k] + q] = mean[k, q // sizes[k]] + (q % sizes[k] - middle) * spacing[k]
    return Nodes(abilities, starts, window_start, sizes)
