"""The linear map and the curved one as Ops."""

from collections.abc import Sequence
from typing import Any

from bayesirt.marginal.ops import KernelOp, Runner
from bayesirt.sampling.whitening.asymptotes import map as curved
from bayesirt.sampling.whitening.map import MAP, PULLBACK, Coordinates, Mapped, Sensitivities


class WhiteningPullback(KernelOp):
    kernel = PULLBACK


class WhiteningMap(KernelOp):
    """Only the log density and the parameters may be differentiated."""

    __props__ = ("sizes", "n_factors")
    kernel = MAP

    def __init__(self, n_parameters: int, n_factors: int) -> None:
        super().__init__(1, n_parameters, n_parameters, n_parameters)
        self.n_parameters, self.n_factors = n_parameters, n_factors

    def gradients(self, run: Runner, inputs: Coordinates, outputs: Mapped, d_outputs: Mapped) -> Sequence[Any]:
        given = Sensitivities(
            whitened=inputs.whitened,
            factors=inputs.factors,
            standard=outputs.standard,
            pull=outputs.pull,
            d_log_density=d_outputs.log_density,
            d_parameters=d_outputs.parameters,
            constants=inputs.constants,
        )
        return run(WhiteningPullback(self.n_parameters, self.n_factors), given)


class CurvedPullback(KernelOp):
    kernel = curved.PULLBACK


class CurvedMap(KernelOp):
    """Only the log density and the parameters may be differentiated."""

    __props__ = ("sizes", "n_factors")
    kernel = curved.MAP

    def __init__(self, n_parameters: int, n_factors: int, n_handles: int) -> None:
        super().__init__(1, n_parameters, curved.N_SAVED * n_handles)
        self.n_parameters, self.n_factors = n_parameters, n_factors

    def gradients(
        self, run: Runner, inputs: curved.Straight, outputs: curved.Curved, d_outputs: curved.Curved
    ) -> Sequence[Any]:
        saved = curved.Sensitivities(
            coordinates=inputs.coordinates,
            factors=inputs.factors,
            parameters=outputs.parameters,
            quantiles=outputs.quantiles,
            d_log_density=d_outputs.log_density,
            d_parameters=d_outputs.parameters,
            constants=inputs.constants,
        )
        return run(CurvedPullback(self.n_parameters, self.n_factors), saved)
