"""The PyMC graphs."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.blocking import DictToArrayBijection, RaveledVars
from scipy import special

import bayesirt as irt
from bayesirt.families.arrays import NUMPY
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.own_nodes import OwnNodes
from bayesirt.marginal.rules import SampledPersons, quickest_rule, reason_to_sample
from bayesirt.marginal.shared_grid import SharedGrid
from bayesirt.model import naming
from bayesirt.model.predictors import log_class_priors
from bayesirt.sampling import bridge
from bayesirt.sampling.tuned import PARAMETERS, Tuning, tuned_graph
from bayesirt.sampling.whitening.mode import find_modes
from benchmarks import workloads
from tests.helpers import long_table, rated, responses, stand_in_fit
from tests.test_kernels import by_enumeration, observed, point
from tests.test_own_nodes import on_product_grid, several

TABLE = long_table(40, 5, schools=4)


@pytest.fixture
def interpreted():
    """Graphs that are evaluated a few times are not worth compiling."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def numeric_jacobian(function, x):
    return np.column_stack([(function(x + step) - function(x - step)) / 2e-5 for step in 1e-5 * np.eye(len(x))])


class Flat:
    """A model's density, and some of its variables, as functions of one vector."""

    def __init__(self, model, names):
        self.start = DictToArrayBijection.map(model.initial_point())
        self.model, named = model, model.replace_rvs_by_values([model[name] for name in names])
        self.density, self.named = self.function([model.logp()]), self.function(named)

    def function(self, outputs):
        compiled = self.model.compile_fn(outputs, inputs=self.model.value_vars, on_unused_input="ignore")
        return lambda x: compiled(DictToArrayBijection.rmap(RaveledVars(x, self.start.point_map_info)))

    def gradient(self, x):
        return self.function(self.model.dlogp())(x)

    def density_of_variables(self, x):
        """The log density of the named variables, rather than of the model's coordinates."""
        return self.density(x)[0] - np.linalg.slogdet(numeric_jacobian(self.variables, x))[1]

    def variables(self, x):
        return np.concatenate([np.ravel(value) for value in self.named(x)])

    def solve(self, target):
        x, step = np.zeros(len(target)), np.ones(1)
        for _ in range(80):
            # Near the solution an old Jacobian will do.
            if np.abs(step).max() > 0.03:
                jacobian = numeric_jacobian(self.variables, x)
            step = np.linalg.solve(jacobian, target - self.variables(x))
            x += step / max(1, np.abs(step).max() / 3)
            if np.abs(step).max() < 1e-9:
                return x
        raise AssertionError("no coordinates give these values")


PRIORS = {
    "ability_coef": irt.Prior("StudentT", nu=3, mu=0.01, sigma=0.1),
    "sd": irt.Prior("Gamma", alpha=2, beta=2),
}
EXPLICIT = {
    "correlated": lambda d: irt.rasch(d, "age + (1 + kind + seconds|person)", "kind + (1|item)", priors=PRIORS),
    "large blocks": lambda d: irt.graded(responses(rated(d.to_frame())), "(1|school) + (0 + kind||person)"),
    "across formulas": lambda d: irt.two_pl(d, "(1|person)", "seconds + (1 + gender|i|item)", "1 + (1|i|item)"),
    "uncertain anchors": lambda d: irt.rasch(
        d, anchors=stand_in_fit(irt.rasch(d)).items(["i1", "i2"]), ability="(1 + kind|person)"
    ),
    "curved 3pl": lambda d: irt.three_pl(d, "(1|person)", "seconds + (1|item)", "1"),
    "curved, few persons": lambda d: irt.three_pl(d.drop(persons=["p1", "p2"])),
    "curved twice": lambda d: irt.four_pl(d, "(0 + kind|person)"),
    "curved 4pl": lambda d: irt.four_pl(d, "(0 + kind|person)", "0 + item", guessing="kind + (1|item)", ceiling="kind"),
}


@pytest.mark.parametrize("name", EXPLICIT)
def test_both_graphs_have_one_density_for_the_same_parameters(interpreted, monkeypatch, name):
    """With explicit persons the two graphs differ by a change of variables alone."""
    monkeypatch.setattr("bayesirt.sampling.whitening.factorise._MAX_DENSE", 12 if name == "large blocks" else 500)
    model = EXPLICIT[name](responses(long_table(6, 5, seed=2, schools=2)))
    tuning = Tuning.of(model.design, needs_persons=True)
    assert (tuning.curves is not None) == name.startswith("curved")
    assert (tuning.with_origin is not None) == name.endswith("few persons")
    names = [*model.design.variables, *(e.sd_name for e in model.design.effects if e.estimated.any())]
    names += [block.cor_name for block in model.design.effect_blocks if block.correlation]
    tuned, textbook = Flat(tuned_graph(tuning), names), Flat(model.to_pymc(integrate=False), names)
    x = np.random.default_rng(0).normal(0, 0.5, len(tuned.start.data))
    assert tuned.density_of_variables(x) == pytest.approx(
        textbook.density_of_variables(textbook.solve(tuned.variables(x))), abs=1e-5
    )
    np.testing.assert_allclose(
        tuned.gradient(x), numeric_jacobian(lambda at: np.ravel(tuned.density(at)), x)[0], atol=1e-5, rtol=1e-6
    )


def test_an_sd_that_rounding_would_hide_has_no_density(interpreted):
    tuned = Flat(tuned_graph(Tuning.of(irt.three_pl(responses(TABLE)).design)), [])

    def density(log_sd):
        point = {name: np.ones_like(value) for name, value in tuned.model.initial_point().items()}
        point["guessing_item_sd_log__"][...] = log_sd
        return tuned.density(DictToArrayBijection.map(point).data)[0]

    assert density(-20.0) == pytest.approx(density(-15.0) - 5, abs=1e-3)
    assert density(-45.0) == -np.inf


def test_the_curved_map_of_many_items_is_made_near_their_sds():
    """At its own centre the map favours asymptotes that do the work of easiness."""
    table, rng = long_table(40, 150), np.random.default_rng(0)
    table["response"] = (table["response"] | (rng.random(len(table)) < 0.2)) & (rng.random(len(table)) > 0.05)
    centres = Tuning.of(irt.four_pl(responses(table)).design).centres
    assert np.exp(centres["easiness_item_sd"]) == pytest.approx(table["easy"].std(), abs=0.3)
    assert np.exp(centres["guessing_item_sd"]) < 0.5


def test_the_shear_for_uncertain_anchors_leaves_the_density_alone(interpreted):
    model = irt.two_pl(responses(TABLE))
    model = model.update(anchors=stand_in_fit(model).items(["i1", "i2", "i3"]))
    tuning = Tuning.of(model.design)
    assert np.abs(tuning.with_sd).max() > 0.01
    names = ["parameter_vector", *(effects.sd_name for effects in model.design.effects)]
    sheared, plain = (Flat(tuned_graph(its), names) for its in (tuning, replace(tuning, with_sd=None)))
    x = np.random.default_rng(0).normal(0, 0.5, len(plain.start.data))
    expected = plain.density_of_variables(plain.solve(sheared.variables(x)))
    assert sheared.density_of_variables(x) == pytest.approx(expected, abs=1e-5)


def test_the_integrated_graph_holds_the_marginal_likelihood(interpreted):
    model = irt.rasch(responses(TABLE), "age + (1|school/person)")
    graph = model.to_pymc()
    names = ["log_likelihood", "ability_person_sd", "ability_school_effect", "ability_coef", "easiness"]
    flat = Flat(graph, names)
    found, sd, school, slope, easiness = flat.named(np.random.default_rng(0).normal(size=len(flat.start.data)))
    z, weights = special.roots_hermitenorm(100)
    mean = slope * (TABLE["age"] - TABLE["age"].mean()) + school[TABLE["school"]] + np.tile(easiness, 40)
    p = special.expit((2 * TABLE["response"].to_numpy() - 1) * (mean.to_numpy() + sd * z[:, None]))
    assert found == pytest.approx(np.log(weights / weights.sum() @ p.reshape(100, 40, 5).prod(axis=2)).sum(), abs=1e-4)
    assert graph.named_vars_to_dims["easiness"] == ("item",)


@pytest.mark.parametrize("name", ["graded, signed", "mixed, crossed", "mixed growth", "mixed testlets"])
def test_with_several_effects_both_graphs_hold_the_definitions_likelihood(interpreted, name):
    model, rng = several(name), np.random.default_rng(0)
    design, found = model.design, []
    for graph in (model.to_pymc(), model.to_pymc(integrate=False)):
        names = [name for name in naming.variable_dims(design) if name in graph.named_vars]
        likelihood = graph["log_likelihood"] if "log_likelihood" in graph.named_vars else graph.logp(graph["response"])
        outputs = graph.replace_rvs_by_values([likelihood, *(graph[name] for name in names)])
        start = {name: rng.normal(0, 0.3, np.shape(value)) for name, value in graph.initial_point().items()}
        value, *named = graph.compile_fn(outputs, inputs=graph.value_vars, on_unused_input="ignore")(start)
        found.append((value, naming.unnamed(design, dict(zip(names, named, strict=True)), ())))
    (tuned, at_tuned), (textbook, values) = found
    assert tuned == pytest.approx(
        special.logsumexp(on_product_grid(design, at_tuned, 15)[0], axis=(0, 1)).sum(), abs=0.3
    )
    joint = observed(design, values) @ np.eye(len(design.data.persons))[design.data.person]
    joint += log_class_priors(design, values, NUMPY, design.data.table("person"))
    assert textbook == pytest.approx(special.logsumexp(joint, axis=0).sum())


def test_the_textbook_mixture_sums_the_class_out(interpreted):
    model = irt.mixture(irt.two_pl(responses(TABLE)), membership="gender")
    graph, design = model.to_pymc(integrate=False), model.design
    start = {
        name: np.random.default_rng(0).normal(0, 0.5, np.shape(value)) for name, value in graph.initial_point().items()
    }
    outputs = graph.replace_rvs_by_values([graph[name] for name in design.variables])
    values = dict(
        zip(
            design.variables,
            graph.compile_fn(outputs, inputs=graph.value_vars, on_unused_input="ignore")(start),
            strict=True,
        )
    )
    shares = special.softmax(
        values["membership_coef"] @ [np.ones(40), design.data.person_table["gender"] == "M"], axis=0
    )
    expected = np.log((shares * np.exp(observed(design, values).reshape(2, 40, 5).sum(axis=2))).sum(axis=0)).sum()
    assert graph.compile_logp(graph["response"])({name: start[name] for name in start}) == pytest.approx(expected)
    assert pm.draw(graph["response"], random_seed=0).shape == (200,)


def test_the_textbook_prior_is_the_one_that_simulate_draws(interpreted):
    model = irt.two_pl(responses(TABLE), "age * gender + (1 + kind|person)", "kind + (1|item)")
    names = ["ability_coef", "easiness", "ability_person_cor", "ability_person_sd", "ability"]
    graph = model.to_pymc(integrate=False)
    theirs = pm.draw([graph[name] for name in names], 200, random_seed=0)
    ours = [model.simulate(seed).parameters for seed in range(200)]
    for name, draws in zip(names, theirs, strict=True):
        np.testing.assert_allclose(np.std([own[name] for own in ours], axis=0), draws.std(axis=0), rtol=0.3)


def test_the_textbook_graph_can_be_extended_and_predicts():
    table = long_table(80, 10, school_sd=0)
    outcome = 2 * table["theta"][::10].to_numpy() + np.random.default_rng(0).normal(size=80)
    with irt.rasch(responses(table)).to_pymc(integrate=False) as graph:
        pm.Normal("outcome", pm.Normal("weight", sigma=5) * graph["ability"], 1, observed=outcome, dims="person")
        tree = pm.sample(300, tune=300, chains=2, random_seed=1, progressbar=False)
        replicated = pm.sample_posterior_predictive(tree, random_seed=1, progressbar=False)
    assert abs(tree["posterior"]["weight"]).mean() == pytest.approx(2, abs=0.7)
    assert replicated["posterior_predictive"]["response"].mean() == pytest.approx(table["response"].mean(), abs=0.02)


@pytest.mark.parametrize("grid", [Grid(0.2, 6), Grid(1, 1), Grid(size=8)])
def test_a_coarse_or_short_grid_is_refined(grid):
    rule = SharedGrid.of(irt.two_pl(responses(long_table(30, 60))).design).lean()
    vectors = np.array([point(rule, seed, 0.3) for seed in range(6)])
    exact = [
        special.logsumexp(by_enumeration(rule.design, rule.vector.values(x), np.ones(1))[0], axis=(0, 1)).sum()
        for x in vectors
    ]
    assert np.std(rule.on(grid).values(vectors) - exact) > 0.02
    assert np.std(rule.on(grid).refined(vectors).values(vectors) - exact) < 0.006


def test_where_rounding_is_the_error_the_sum_is_in_double_precision(monkeypatch):
    rule = SharedGrid.of(irt.three_pl(responses(long_table(300, 6))).design).lean()
    vectors = np.array([point(rule, seed, 0.3) for seed in range(6)])
    assert rule.refined(vectors).is_single
    for bound in ("MAX_ERROR", "_PLANNED_ERROR"):
        monkeypatch.setattr(f"bayesirt.marginal.shared_grid.{bound}", 1e-6)
    assert not rule.refined(vectors).is_single


def test_a_graph_is_known_again_on_other_data_but_not_with_another_prior():
    def structure(seed, **keywords):
        model = irt.rasch(responses(long_table(40, 5, seed=seed)), **keywords)
        return bridge._structure(tuned_graph(Tuning.of(model.design), named=False), [PARAMETERS])

    assert structure(1) == structure(2)
    assert structure(1) != structure(1, priors={"sd": irt.Prior("Exponential", lam=1)})


@pytest.mark.parametrize(
    ("builder", "shape", "rule"),
    [
        (irt.rasch, (300, 20), SharedGrid),
        (irt.rasch, (20, 500), SampledPersons),
        (irt.two_pl, (20, 500), SharedGrid),
        (irt.graded, (300, 10), SharedGrid),
        (irt.graded, (20, 150), OwnNodes),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
def test_the_rule_follows_the_cost(builder, shape, rule):
    table = long_table(*shape)
    design = builder(responses(rated(table) if builder is irt.graded else table)).design
    assert type(quickest_rule(design, reason_to_sample(design) is not None)) is rule


def test_a_path_that_a_model_cannot_take_is_refused(base):
    rasch = irt.rasch(responses(base))
    for model, keywords, message in [
        (rasch, {"path": "quick"}, "must be one of"),
        (rasch, {"path": "explicit", "integrate": False}, "cannot go with"),
        (irt.mixture(rasch), {"path": "explicit"}, "no explicit path"),
        (rasch.update(ability="(1|school)"), {"path": "integrated"}, "cannot be integrated"),
    ]:
        with pytest.raises(irt.ModelError, match=message):
            model.fit(**keywords)


@pytest.mark.filterwarnings("ignore::bayesirt.DataWarning")
@pytest.mark.parametrize("name", ["2pl_30x600", "100_categories"])
def test_the_mode_of_an_awkward_shape_is_near_the_truth(name):
    (mode,) = find_modes(quickest_rule(workloads.AWKWARD[name]().design))
    assert np.abs([mode.values[f"{part}_coef"].item() for part in ("easiness", "discrimination")]).max() < 1
