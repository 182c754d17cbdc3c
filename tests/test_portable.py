"""The JAX forms against the compiled kernels."""

import numpy as np
import pytest

from bayesirt.graph import portable
from bayesirt.graph.tuned import Tuning
from bayesirt.kernels import whitening
from bayesirt.kernels.grid import Grid
from bayesirt.kernels.likelihood import Likelihood
from tests.test_kernels import build, point


@pytest.mark.parametrize("name", ["2pl", "3pl", "partial credit", "mixed graded", "graded traits"])
def test_the_likelihood_and_its_gradient(name):
    compiled = Likelihood.of(build(name), integrate=name != "graded traits").on(Grid(3, 9))
    x = point(compiled, 0, 0.4)
    found = portable.PortableLikelihood(compiled.layout, compiled.parts, compiled.grid)(x)
    np.testing.assert_allclose(np.hstack(found), np.hstack(compiled(x)), atol=1e-5)


@pytest.mark.parametrize("persons", [20, 40])
def test_whitening_of_small_and_large_correlated_blocks(persons):
    tuning = Tuning.of(build("random weights", persons=persons))
    size, packed = tuning.likelihood.layout.size, tuning.whitening
    inputs = np.concatenate([np.random.default_rng(0).normal(size=size), [0.8, -0.3, 0.5, 1.2]])
    expected = whitening.forward(inputs, packed.ints, packed.floats)[: 1 + size]
    np.testing.assert_allclose(portable.whiten(inputs, packed), expected, atol=1e-9)
