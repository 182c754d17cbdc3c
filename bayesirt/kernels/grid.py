"""The quadrature grid, which is laid anew for every value of the parameters.

The trapezoid rule on an even grid converges exponentially, wherever the grid is placed: with spacing
equal to a Gaussian integrand's SD its relative error is 5e-9. So the nodes can follow the parameters
while the gradient treats them as fixed, and the integral stays right as the persons' SD nears zero.
"""

from dataclasses import dataclass

import numpy as np

from bayesirt import families
from bayesirt.compiling import jit
from bayesirt.kernels import slots
from bayesirt.kernels.packing import part
from bayesirt.kernels.sums import add_up
from bayesirt.lanes import WIDTH
from bayesirt.numerics import exp

# A smaller SD is integrated as this one, which adds 1e-6 to the persons' variance at most.
MIN_LOG_SD = float(np.log(1e-3))
# Beyond these sizes the parameters are absurd, and are rejected rather than integrated.
_MAX_WINDOW = 20_000
_MAX_TABLE = 60_000_000


@dataclass(frozen=True)
class Grid:
    """`fineness` nodes to the narrowest possible posterior SD, out to `reach` SDs from a person's mean."""

    fineness: float = 1.0
    reach: float = 6.0

    def parts(self) -> dict[int, np.ndarray]:
        """As the kernels read it."""
        return {slots.GRID: np.array([self.fineness, self.reach], dtype=float)}

    def finer(self) -> "Grid":
        return Grid(self.fineness * 2, self.reach)

    def wider(self) -> "Grid":
        return Grid(self.fineness, self.reach * 1.25)


@jit
def _curvature(items: np.ndarray, ints: np.ndarray) -> float:
    """A bound on how sharply any person's log-likelihood bends, with room for the logistic's poles."""
    family, categories = part(ints, ints, slots.SHAPE)[slots.FAMILY], part(ints, ints, slots.CATEGORIES)
    starts = part(ints, ints, slots.ROW_STARTS)
    bounds = np.empty(starts[-1])
    sharpest = longest = 0.0
    for cell in range(len(categories)):
        bound = exp(2 * items[slots.LOG_SLOPE, cell]) * families.information_bound(family, categories[cell])
        bounds[starts[cell] : starts[cell + 1]] = bound
        sharpest = max(sharpest, bound)
    for total in add_up(ints, slots.PATTERNS, bounds):
        longest = max(longest, total)
    return longest + 3 * sharpest


@jit
def lay_nodes(
    items: np.ndarray, persons: np.ndarray, ints: np.ndarray, floats: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The nodes of all classes, where each class's begin, each cell's first node, and each class's window.

    There are no nodes if the parameters are absurd.
    """
    fineness, reach = part(floats, ints, slots.GRID)
    n_classes, _, n_cells = persons.shape
    n_rows = part(ints, ints, slots.ROW_STARTS)[-1] + len(part(ints, ints, slots.PATTERNS)) // 2
    edges, widths = np.zeros(n_classes + 1, np.int64), np.zeros(n_classes, np.int64)
    first = np.empty((n_classes, n_cells), np.int64)
    spacing, lowest = np.empty(n_classes), np.empty(n_classes)
    for k in range(n_classes):
        low, high, narrow, wide = np.inf, -np.inf, np.inf, MIN_LOG_SD
        for cell in range(n_cells):
            mean, log_sd = persons[k, slots.MEAN, cell], max(persons[k, slots.LOG_SD, cell], MIN_LOG_SD)
            low, high, narrow, wide = min(low, mean), max(high, mean), min(narrow, log_sd), max(wide, log_sd)
        step = 1 / (fineness * np.sqrt(np.exp(-2 * narrow) + _curvature(items[k], ints)))
        # The kernels read nodes a whole set of lanes at a time.
        width = WIDTH * np.ceil((2 * reach * np.exp(wide) / step + 1) / WIDTH)
        span = WIDTH * np.ceil(np.rint((high - low) / step) / WIDTH) + width
        if not (width < _MAX_WINDOW and min(span, n_cells * width) * n_rows < _MAX_TABLE):
            return np.empty(0), edges, first, widths
        # Cells share one lattice, unless they lie so far apart that a window each takes fewer nodes.
        for cell in range(n_cells):
            place = np.rint((persons[k, slots.MEAN, cell] - low) / step) if span < n_cells * width else cell * width
            first[k, cell] = edges[k] + int(place)
        edges[k + 1] = edges[k] + int(min(span, n_cells * width))
        widths[k], spacing[k], lowest[k] = int(width), step, low

    nodes = np.empty(edges[-1])
    for k in range(n_classes):
        middle = (widths[k] - 1) / 2
        shared = edges[k + 1] - edges[k] < n_cells * widths[k]
        for q in range(edges[k + 1] - edges[k]):
            if shared:
                nodes[edges[k] + q] = lowest[k] + (q - middle) * spacing[k]
            else:
                nodes[edges[k] + q] = persons[k, slots.MEAN, q // widths[k]] + (q % widths[k] - middle) * spacing[k]
    return nodes, edges, first, widths
