"""The likelihood with ability and class integrated out.

A row of the table holds the log-probability of one score on one item cell at every node. A unit is a set
of persons who share a likelihood and a covariate cell. Without guessing, binary items need only the
row of a wrong answer: the right answers then enter through the person's raw or weighted score.
"""

import numpy as np

from bayesirt import families
from bayesirt.compiling import fast, jit
from bayesirt.kernels import slots, tables
from bayesirt.kernels.grid import MIN_LOG_SD, lay_nodes
from bayesirt.kernels.interpolated import sum_patterns
from bayesirt.kernels.packing import part
from bayesirt.kernels.sums import add_up, hand_down
from bayesirt.kernels.weights import cell_priors, tally, weigh
from bayesirt.lanes import WIDTH, load, repeated, store, sum_of
from bayesirt.numerics import aligned, exp, log

u64 = np.uint64  # an unsigned index needs no check for wrapping round, which would stop vectorisation


@fast(forceinline=True)
def _tabulate_wrong(
    slope: float, intercept: float, nodes: np.ndarray, at: int, table: np.ndarray, slopes: np.ndarray
) -> None:
    """`families.curve` for a wrong answer without guessing. With a shortcut, that is each cell's one row."""
    for q in range(0, len(nodes), WIDTH):
        logit = slope * load(nodes, q) + intercept
        capped = min(logit, 50.0)  # beyond which the log-probability is minus the logit
        total = 1.0 + exp(capped)
        store(table, at + q, (capped - logit) - log(total))
        store(slopes, at + q, 1.0 / total - 1.0)


@fast
def tabulate(
    items: np.ndarray, nodes: np.ndarray, edges: np.ndarray, ints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The table, with its shared partial sums, and each row's derivatives from `families.curve`."""
    family, categories = part(ints, ints, slots.SHAPE)[slots.FAMILY], part(ints, ints, slots.CATEGORIES)
    starts, scores = part(ints, ints, slots.ROW_STARTS), part(ints, ints, slots.ROW_SCORES)
    pairs = part(ints, ints, slots.PATTERNS)
    n_extras = items.shape[1] - slots.EXTRAS
    n_own = n_extras + (family != families.BINARY)
    table = aligned(len(scores) + len(pairs) // 2, len(nodes))
    slopes = np.empty((len(scores), 1 + n_own, len(nodes)))
    extras, own, work = np.empty(n_extras), np.empty(n_own), np.empty((2 + n_own, len(nodes)))
    n, only_wrong = len(nodes), part(ints, ints, slots.SHAPE)[slots.SHORTCUT] != slots.NO_SHORTCUT
    for k in range(len(items)):
        base = u64(edges[k])
        logit = np.empty(edges[k + 1] - edges[k])
        for cell in range(len(categories)):
            slope = exp(items[k, slots.LOG_SLOPE, cell])
            intercept = slope * items[k, slots.SHIFT, cell] + items[k, slots.EASINESS, cell]
            if only_wrong:
                _tabulate_wrong(slope, intercept, nodes, cell * n, table, slopes)
                continue
            for j in range(n_extras):
                extras[j] = items[k, slots.EXTRAS + j, cell]
            used = families.prepare(family, extras, categories[cell], own)
            for q in range(u64(len(logit))):
                logit[q] = slope * nodes[base + q] + intercept
            for row in range(u64(starts[cell]), u64(starts[cell + 1])):
                families.curve(family, logit, own[:used], scores[row], work)
                for q in range(u64(len(logit))):
                    table[row, base + q] = work[0, q]
                for j in range(1 + used):
                    for q in range(u64(len(logit))):
                        slopes[row, j, base + q] = work[1 + j, q]
    for j in range(len(pairs) // 2):
        both, left, right = (len(scores) + j) * n, pairs[2 * j] * n, pairs[2 * j + 1] * n
        for q in range(0, n, WIDTH):
            store(table, both + q, load(table, left + q) + load(table, right + q))
    return table, slopes


@fast
def _pull_table(
    items: np.ndarray,
    nodes: np.ndarray,
    edges: np.ndarray,
    slopes: np.ndarray,
    expected: np.ndarray,
    ints: np.ndarray,
    by_items: np.ndarray,
) -> None:
    """From the expected number of persons in each row at each node to the gradient by the item table."""
    family, categories = part(ints, ints, slots.SHAPE)[slots.FAMILY], part(ints, ints, slots.CATEGORIES)
    starts, pairs = part(ints, ints, slots.ROW_STARTS), part(ints, ints, slots.PATTERNS)
    n, depth = len(nodes), slopes.shape[1]
    for j in range(len(pairs) // 2 - 1, -1, -1):
        both, left, right = (len(slopes) + j) * n, pairs[2 * j] * n, pairs[2 * j + 1] * n
        for q in range(0, n, WIDTH):
            store(expected, left + q, load(expected, left + q) + load(expected, both + q))
            store(expected, right + q, load(expected, right + q) + load(expected, both + q))
    n_extras = items.shape[1] - slots.EXTRAS
    extras, by_extras, by_own = np.empty(n_extras), np.empty(n_extras), np.empty(slopes.shape[1] - 1)
    for k in range(len(items)):
        for cell in range(len(categories)):
            used = n_extras if family == families.BINARY else categories[cell] - 1
            by_own[:], by_extras[:] = 0.0, 0.0
            by_logits = moments = repeated(0.0)
            for row in range(starts[cell], starts[cell + 1]):
                for q in range(edges[k], edges[k + 1], WIDTH):
                    weight = load(expected, row * n + q) * load(slopes, row * depth * n + q)
                    by_logits, moments = by_logits + weight, moments + weight * load(nodes, q)
                for j in range(used):
                    total = repeated(0.0)
                    for q in range(edges[k], edges[k + 1], WIDTH):
                        total = total + load(expected, row * n + q) * load(slopes, (row * depth + 1 + j) * n + q)
                    by_own[j] += sum_of(total)
            slope, by_logit, moment = exp(items[k, slots.LOG_SLOPE, cell]), sum_of(by_logits), sum_of(moments)
            by_items[k, slots.LOG_SLOPE, cell] += slope * (moment + by_logit * items[k, slots.SHIFT, cell])
            by_items[k, slots.SHIFT, cell] += slope * by_logit
            by_items[k, slots.EASINESS, cell] += by_logit
            for j in range(n_extras):
                extras[j] = items[k, slots.EXTRAS + j, cell]
            families.pull_back(family, extras, by_own[:used], by_extras)
            for j in range(n_extras):
                by_items[k, slots.EXTRAS + j, cell] += by_extras[j]


@fast
def _sum_units(
    persons: np.ndarray,
    grid: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    table: np.ndarray,
    totals: np.ndarray,
    ints: np.ndarray,
    floats: np.ndarray,
    by_persons: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The log-likelihood, and its gradients by the table and by the units' scores."""
    nodes, edges, first, widths = grid
    starts, parts = part(ints, ints, slots.PATTERNS + 1), part(ints, ints, slots.PATTERNS + 2)
    patterns, cells = part(ints, ints, slots.UNIT_PATTERN), part(ints, ints, slots.UNIT_CELL)
    counts = part(floats, ints, slots.UNIT_COUNT)
    priors = cell_priors(persons, nodes, edges)
    n_classes = len(persons)
    expected, by_totals = aligned(*table.shape), np.zeros(len(counts))
    expected.fill(0.0)
    weights, found = aligned(n_classes, widths.max()), np.empty((n_classes, 4))
    value, done = 0.0, np.zeros(len(starts) - 1, np.bool_)
    if part(ints, ints, slots.SHAPE)[slots.INTERPOLATE]:
        value = sum_patterns(
            persons, nodes, widths[0], table, totals, ints, floats, by_persons, expected, by_totals, done
        )
    for unit in range(u64(len(counts))):
        cell, pattern = u64(cells[unit]), u64(patterns[unit])
        if done[pattern]:
            continue
        start, stop = starts[pattern], starts[pattern + u64(1)]
        best = -1e300
        for k in range(n_classes):
            mean, precision = persons[k, slots.MEAN, cell], priors[k, 0, cell]
            top, found[k, 1], found[k, 2], found[k, 3] = weigh(
                table,
                parts,
                start,
                stop,
                nodes,
                first[k, cell],
                widths[k],
                mean,
                precision,
                totals[unit],
                weights,
                k,
            )
            found[k, 0] = top + priors[k, 2, cell]
            best = max(best, found[k, 0])
        mass = 0.0
        for k in range(n_classes):
            found[k, 0] = exp(found[k, 0] - best) if n_classes > 1 else 1.0
            mass += found[k, 0] * found[k, 1]
        value += counts[unit] * (best + log(mass))
        for k in range(n_classes):
            scale, precision = counts[unit] * found[k, 0] / mass, priors[k, 0, cell]
            members = scale * found[k, 1]
            by_persons[k, slots.MEAN, cell] += scale * found[k, 2] * precision
            by_persons[k, slots.LOG_SD, cell] += scale * found[k, 3] - members
            by_persons[k, slots.MEMBERSHIP, cell] += members - counts[unit] * priors[k, 1, cell]
            by_totals[unit] += members * persons[k, slots.MEAN, cell] + scale * found[k, 2] / precision
            tally(expected, parts, start, stop, first[k, cell], widths[k], scale, weights, k)
    for k in range(n_classes):
        for at in range(persons.shape[2]):
            if persons[k, slots.LOG_SD, at] < MIN_LOG_SD:
                by_persons[k, slots.LOG_SD, at] = 0.0
    return value, expected, by_totals


@jit
def log_likelihood(x: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """The marginal log-likelihood, followed by its gradient."""
    flat, sane = tables.fill(x, ints, floats)
    by_flat = np.zeros(len(flat))
    if not sane:
        return tables.result(-np.inf, by_flat, len(x), ints, floats)
    (items, persons), (by_items, by_persons) = tables.split(flat, ints), tables.split(by_flat, ints)
    grid = lay_nodes(items, persons, ints, floats)
    nodes, edges = grid[0], grid[1]
    if not len(nodes):
        return tables.result(-np.inf, by_flat, len(x), ints, floats)

    shortcut = part(ints, ints, slots.SHAPE)[slots.SHORTCUT]
    slope = np.exp(items[0, slots.LOG_SLOPE])
    totals = part(floats, ints, slots.UNIT_TOTAL)
    if shortcut == slots.WEIGHTED_SCORE:
        totals = add_up(ints, slots.CORRECT, slope)
    table, slopes = tabulate(items, nodes, edges, ints)
    value, expected, by_totals = _sum_units(persons, grid, table, totals, ints, floats, by_persons)
    _pull_table(items, nodes, edges, slopes, expected, ints, by_items)

    if shortcut == slots.WEIGHTED_SCORE:
        for cell, moment in enumerate(hand_down(ints, slots.CORRECT, by_totals, len(slope))):
            by_items[0, slots.LOG_SLOPE, cell] += slope[cell] * moment
    if shortcut != slots.NO_SHORTCUT:
        for cell, correct in enumerate(part(floats, ints, slots.CELL_CORRECT)):
            shift = slope[cell] * items[0, slots.SHIFT, cell]
            value += correct * (shift + items[0, slots.EASINESS, cell])
            by_items[0, slots.LOG_SLOPE, cell] += correct * shift
            by_items[0, slots.SHIFT, cell] += correct * slope[cell]
            by_items[0, slots.EASINESS, cell] += correct
    return tables.result(value, by_flat, len(x), ints, floats)
