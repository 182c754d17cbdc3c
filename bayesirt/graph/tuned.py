"""The tuned graph: whitened coordinates, and a compiled likelihood."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesirt import naming
from bayesirt.design.design import Design
from bayesirt.design.priors import Prior
from bayesirt.design.variables import Effects
from bayesirt.graph import ops
from bayesirt.graph.common import PYTENSOR, add_results, add_scales, require_double_precision, sd_variable_name
from bayesirt.graph.factorise import factorise, whitened
from bayesirt.graph.mode import find_modes
from bayesirt.graph.shear import Shear
from bayesirt.kernels.grid import Grid
from bayesirt.kernels.likelihood import Likelihood
from bayesirt.kernels.packing import Packed

VECTOR = "parameter_vector"
# The most that the whole log-likelihood may differ from that on a finer or a wider grid.
GRID_TOLERANCE = 0.005
# Stricter, because the check after sampling meets points away from the mode.
_MODE_TOLERANCE = GRID_TOLERANCE / 20
_MAX_REFINEMENTS = 12


def adequate_grid(likelihood: Likelihood, points: np.ndarray, tolerance: float = GRID_TOLERANCE) -> Grid:
    """The likelihood's grid, refined until a finer or wider one changes nothing at these points."""

    def values(grid: Grid) -> np.ndarray:
        on_grid = likelihood.on(grid)
        return np.array([on_grid(point)[0] for point in points])

    grid = likelihood.grid
    for _ in range(_MAX_REFINEMENTS):
        own = values(grid)
        better = next((g for g in (grid.wider(), grid.finer()) if _differs(values(g), own, tolerance)), None)
        if better is None:
            break
        grid = better
    return grid


def _differs(values: np.ndarray, others: np.ndarray, tolerance: float) -> bool:
    comparable = np.isfinite(values) & np.isfinite(others)
    return bool(np.any(np.abs(values[comparable] - others[comparable]) > tolerance))


@dataclass(frozen=True, eq=False)
class Tuning:
    """All that the tuned graph takes from the data."""

    likelihood: Likelihood
    whitening: Packed
    starts: dict[str, np.ndarray]  # the SDs at the mode
    rivals: list[np.ndarray]  # a mixture's other plausible modes, in whitened coordinates
    shear: Shear | None
    mode: np.ndarray

    @classmethod
    def of(cls, design: Design) -> "Tuning":
        require_double_precision()
        surface, *rivals = find_modes(Likelihood.of(design))
        likelihood, layout = surface.likelihood, surface.likelihood.layout
        if layout.integrated:
            likelihood = likelihood.on(adequate_grid(likelihood, surface.x[None], _MODE_TOLERANCE))
        starts = {}
        for effects in design.effects:
            for column in range(effects.width):
                place = layout.places.get(effects.name)
                sd = np.exp(surface.x[layout.size :]) if place is None else surface.prior_sd[place[0, column]]
                starts[sd_variable_name(effects, column)] = sd
        whitening = factorise(surface)
        others = [whitened(surface, whitening, rival.x) for rival in rivals]
        return cls(likelihood, whitening, starts, others, Shear.of(surface), surface.x)

    def in_jax(self) -> "Tuning":
        """With kernels that JAX can run."""
        from bayesirt.graph.portable import PortableLikelihood

        likelihood = PortableLikelihood(self.likelihood.layout, self.likelihood.parts, self.likelihood.grid)
        if likelihood.layout.integrated:
            return replace(self, likelihood=likelihood.on(adequate_grid(likelihood, self.mode[None], _MODE_TOLERANCE)))
        return replace(self, likelihood=likelihood)

    def for_users(self) -> "Tuning":
        """Without a shear of fixed items. Its Jacobian would move what `pm.find_MAP` finds off the true mode."""
        return self if self.shear is None or isinstance(self.shear.variable, Effects) else replace(self, shear=None)

    def on(self, grid: Grid) -> "Tuning":
        return replace(self, likelihood=self.likelihood.on(grid))


class _Numbers:
    """Keeps the priors' numbers in one `pm.Data`, so that a compiled graph serves other data too."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.data = pm.Data("prior_numbers", np.zeros(1))

    def vector(self, values: np.ndarray) -> Any:
        start = len(self.values)
        self.values += values.tolist()
        self.data.set_value(np.array(self.values, dtype=float))
        return self.data[start : len(self.values)]

    def scalar(self, value: float) -> Any:
        self.vector(np.array([value]))
        return self.data[len(self.values) - 1]


def _constants(name: str, packed: Packed) -> tuple[Any, Any]:
    return pm.Data(f"{name}_ints", packed.ints), pm.Data(f"{name}_floats", packed.floats)


def _whitened(tuning: Tuning, inputs: Any) -> Any:
    if hasattr(tuning.likelihood, "whiten"):
        return tuning.likelihood.whiten(inputs, tuning.whitening)
    return ops.Whiten(ops.WHITEN, 1 + 3 * tuning.likelihood.layout.size)(
        inputs, *_constants("whitening", tuning.whitening)
    )


def _log_likelihood(likelihood: Likelihood, vector: Any) -> Any:
    if hasattr(likelihood, "in_graph"):
        return likelihood.in_graph(vector)
    kernel = ops.LogLikelihood(
        ops.INTEGRATED if likelihood.layout.integrated else ops.EXPLICIT, 1 + vector.type.shape[0]
    )
    return kernel(vector, *_constants("likelihood", likelihood.packed))[0]


def _lkj(name: str, n: int, eta: float) -> Any:
    """An LKJ Cholesky factor from its partial correlations, which are independent and Beta.

    This compiles several times faster than `pm.LKJCorr`.
    """
    rows, columns = np.tril_indices(n, -1)
    shape = eta + (n - 2 - columns) / 2
    partial = 2 * pm.Beta(f"{name}_partial", shape, shape, dims=name.removesuffix("cor") + "pair") - 1
    # Entry (i, j) is shrunk by each partial correlation to its left.
    is_left = (rows == np.arange(n)[:, None, None]) & (columns < np.arange(n)[None, :, None])
    shrinkage = pt.exp((is_left * pt.log1p(-(partial**2))).sum(axis=-1) / 2)
    return pt.as_tensor(np.eye(n))[rows, columns].set(partial) * shrinkage


def tuned_graph(tuning: Tuning, results: bool = True) -> pm.Model:
    """A fresh model. Without `results` it leaves out the named parameters, which a fit computes itself."""
    layout, design = tuning.likelihood.layout, tuning.likelihood.layout.design
    with pm.Model(coords=naming.coordinates(design) | {"coordinate": range(layout.size)}, check_bounds=False) as model:
        numbers, factors, log_sds, sds = _Numbers(), [], [], {}
        for effects in design.effects:
            sd, factor = add_scales(design, effects, _lkj, numbers.scalar)
            sds[effects.name] = sd
            if effects.name not in layout.places:
                log_sds = [pt.log(sd).ravel()] if layout.n_log_sds else []
            else:
                factors.append(sd if factor is None else (sd[:, None] * factor)[np.tril_indices(effects.width)])

        x = pt.zeros(0)
        if layout.size:
            n_factors = sum(
                e.width * (e.width + 1) // 2 if e.correlation else e.width
                for e in design.effects
                if e.name in layout.places
            )
            joined = pt.concatenate([pm.Flat("whitened", dims="coordinate"), *factors])
            joined = pt.specify_shape(joined, layout.size + n_factors)
            out = _whitened(tuning, joined)
            x, density = out[1 : 1 + layout.size], out[0]
            if tuning.shear is not None:
                x, change = tuning.shear.apply(x, sds, numbers.vector)
                density += change
            x = pm.Deterministic(VECTOR, x, dims="coordinate")
            pm.Potential("effects_prior_and_jacobian", density)
            _add_coefficient_priors(tuning.likelihood, x, numbers)

        vector = pt.specify_shape(pt.concatenate([x, *log_sds]), layout.size + layout.n_log_sds)
        pm.Potential("log_likelihood", _log_likelihood(tuning.likelihood, vector))
        if results:
            natural = PYTENSOR.product(x, layout.to_natural[: layout.size, : layout.size]) if layout.size else x
            add_results(design, {name: natural[place] for name, place in layout.places.items()})
    return model


def _add_coefficient_priors(likelihood: Likelihood, x: Any, numbers: _Numbers) -> None:
    """One potential for each form of prior, however many variables use it."""
    by_form: dict[Prior, list[tuple[int, float, float]]] = {}
    for variable in likelihood.layout.design.coefficients:
        forms, locations, scales = variable.standard_priors()
        for place in likelihood.layout.places[variable.name]:
            for form, *entry in zip(forms, place, locations, scales, strict=True):
                by_form.setdefault(form, []).append(tuple(entry))
    for number, (form, entries) in enumerate(by_form.items(), start=1):
        at, locations, scales = map(np.array, zip(*entries, strict=True))
        standard = (x[at] - numbers.vector(locations)) * numbers.vector(1 / scales)
        density = pm.logp(getattr(pm, form.distribution).dist(**form.parameters), standard).sum()
        pm.Potential(f"coefficient_prior_{number}", density - numbers.scalar(np.log(scales).sum()))


def structure(tuning: Tuning) -> tuple[Any, ...]:
    """What two tuned graphs must have in common for one compilation to serve both."""
    layout = tuning.likelihood.layout
    parts: list[Any] = [layout.integrated, layout.size, layout.n_log_sds, tuning.shear and tuning.shear.key]
    for variable in layout.design.coefficients:
        parts.append(
            (
                int(layout.places[variable.name].flat[0]),
                layout.design.copies(variable),
                *variable.standard_priors()[0],
            )
        )
    for effects in layout.design.effects:
        families = (sd.distribution if isinstance(sd, Prior) else None for sd in effects.sds)
        parts.append((effects.prefix, layout.design.sd_copies(effects), effects.correlation, *families))
    return tuple(parts)
