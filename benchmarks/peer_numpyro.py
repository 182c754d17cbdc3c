"""The workloads in NumPyro, as a practised user would write them, with our priors.

Responses are a matrix where that is full, well-informed item effects are centred, all others are
non-centred, and arithmetic is NumPyro's default single precision.
"""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from numpyro.infer import MCMC, NUTS

from benchmarks.peers import CHAINS, DRAWS, TUNE, Run, centred_covariates, codes

# With this fusion on, JAX 0.12 leaks memory until the mixture is killed. The others take about as long either way.
os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
numpyro.set_host_device_count(CHAINS)


def effects(name, scale, size):
    return numpyro.deterministic(name, sample(f"{name}_sd", dist.HalfNormal(scale)) * standard(f"{name}_z", size))


def standard(name, *shape):
    return sample(name, dist.Normal().expand(shape).to_event(len(shape)))


def items(name, mean, scale, shape):
    return sample(name, dist.Normal(mean, sample(f"{name}_sd", dist.HalfNormal(scale))).expand(shape))


def graph(model):
    data, design = model.data, model.design
    n, m, classes = len(data.persons), len(data.items), design.classes
    lead = (classes, 1) if classes > 1 else ()
    full = len(data) == n * m
    y = jnp.array(data.score.reshape(n, m) if full else data.score, int)
    covariates = {name: centred_covariates(model, name) for name in ("ability", "easiness", "membership")}

    def linear(name, shape=()):
        matrix, scales = covariates[name]
        return (
            sample(f"{name}_coef", dist.Normal(0, scales).expand((*shape, len(scales)))) @ matrix.T
            if len(scales)
            else 0
        )

    def run():
        easiness = linear("easiness", lead)
        if "easiness_target_effect" in design.variables:
            easiness += effects("target", 1.5, 9)[codes(data.item_table["target"])]
        if "easiness_item_effect" in design.variables:
            easiness = items("easiness", easiness, 1.5, (*lead, m))
        slope = 1.0
        if "discrimination" in design.spec.formulas:
            slope = jnp.exp(items("log_slope", sample("slope_mean", dist.Normal().expand((*lead, 1))), 0.5, (*lead, m)))

        if design.latent.residual.width == 2:
            sd, factor = sample("sds", dist.HalfNormal(1.5).expand((2,))), sample("factor", dist.LKJCholesky(2, 2.0))
            numpyro.deterministic("correlation", factor[1, 0])
            ability = (
                standard("person_z", n, 2)
                @ (sd[:, None] * factor).T
                @ np.array([np.ones(m), codes(data.item_table["mode"])])
            )
        else:
            ability = standard("person_z", n) * (
                sample("sd", dist.HalfNormal(1.5)) if design.latent.residual.estimated[0] else 1
            )
            ability += linear("ability")
            if "ability_school_effect" in design.variables:
                school = codes(data.person_table["school"])
                ability += effects("school", 1.5, school.max() + 1)[school]
            ability = ability[:, None]
        logit = slope * ability + easiness if full else ability[data.person, 0] + easiness[data.item]

        if classes > 1:
            joint = dist.Bernoulli(logits=logit).log_prob(y).sum(-1) + jax.nn.log_softmax(
                linear("membership", (classes,)), 0
            )
            numpyro.factor("y", jax.nn.logsumexp(joint, 0).sum())
        elif design.spec.families == "graded":
            steps = jnp.pad(-jnp.cumsum(jnp.exp(standard("log_gaps", m, 3)), 1), ((0, 0), (1, 0)))
            steps = jnp.pad(steps - steps.mean(1, keepdims=True), ((0, 0), (1, 1)), constant_values=((0, 0), (50, -50)))
            above, below = (jax.nn.sigmoid(logit + steps[np.arange(m), y + k]) for k in (0, 1))
            numpyro.factor("y", jnp.log(above - below).sum())
        elif "guessing" in design.items.parameters:
            guessing = jax.nn.sigmoid(sample("guess_mean", dist.Normal(-1.4, 0.5)) + effects("guess", 0.5, m))
            sample("y", dist.Bernoulli(guessing + (1 - guessing) * jax.nn.sigmoid(logit)), obs=y)
        else:
            sample("y", dist.Bernoulli(logits=logit), obs=y)

    return run


def fit(model, seed):
    mcmc = MCMC(NUTS(graph(model)), num_warmup=TUNE, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    # JAX reports its own compilation, which is not counted as sampling.
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds) if event.endswith("backend_compile_duration") else None
    )
    start = time.perf_counter()
    mcmc.run(jax.random.key(seed))
    draws = {name: np.asarray(value, float) for name, value in mcmc.get_samples(True).items()}
    seconds = time.perf_counter() - start - sum(compiling)
    draws = {name: value for name, value in draws.items() if not name.endswith("_z") and name != "factor"}
    if model.design.classes > 1:
        # The collateral variable's coefficient tells the classes apart, so it undoes label switching.
        logits = draws["membership_coef"] = draws["membership_coef"] - draws["membership_coef"].mean(2, keepdims=True)
        swap = logits[:, :, 0, 1] > 0
        draws |= {
            name: np.where(swap.reshape(*swap.shape, *[1] * (v.ndim - 2)), v[:, :, ::-1], v)
            for name, v in draws.items()
            if v.ndim > 2
        }
    return Run.of(draws, int(mcmc.get_extra_fields()["diverging"].sum()), seconds)
