import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesirt as irt
from bayesirt.formula.syntax import label, parse
from tests.helpers import long_table, responses

DATA = responses(long_table(30, 6).assign(**{"class": lambda t: t["school"], "my age": lambda t: t["age"]}))


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("a*b", ["a", "b", "a:b"]),
        ("a*b - a:b", ["a", "b"]),
        ("(a + b):c", ["a:c", "b:c"]),
        ("(a + b + c)^2", ["a", "b", "c", "a:b", "a:c", "b:c"]),
        ("a/b", ["a", "a:b"]),
        ("~ `a b` + log(x + 1) + a.b", ["a b", "log(x + 1)", "a.b"]),
    ],
)
def test_fixed_terms_expand_as_in_r(text, terms):
    assert list(map(label, parse(text).products)) == terms


def test_random_terms():
    formula = parse("0 + (x||g) + (1|a/b) + (0 + x|a:b)")
    assert formula.intercept is False
    assert [(p.intercept, p.group, p.correlated) for p in formula.random] == [
        (True, ("g",), False),
        (True, ("a",), True),
        (True, ("a", "b"), True),
        (False, ("a", "b"), True),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "open('x')",
        "I(__import__('os'))",
        "I(age.__class__())",
        "I((age).real)",
        "I([x for x in age])",
        "log(age, out=age)",
        "I(lambda: 1)",
        "I(9**9**9**9)",
        "I(age * 'a')",
        "poly(age, 1000000)",
        "C(gender, f'{age}')",
        "(1|log(age))",
        "age +",
        "(1|item",
        "1|item",
    ],
)
def test_anything_off_the_allow_list_is_refused_with_its_place(text):
    with pytest.raises(irt.ModelError, match=r"(?s)at character \d+.*\^"):
        irt.rasch(DATA, easiness=text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a+" * 5001, "limit is 10,000"),
        ("(" * 51 + "a" + ")" * 51, "50 deep"),
        ("log(" * 60 + "a" + ")" * 60, "50 deep"),
        ("*".join(f"x{n}" for n in range(30)), "10,000 columns"),
    ],
)
def test_limits(text, message):
    with pytest.raises(irt.ModelError, match=message):
        parse(text)


def test_the_column_limit_counts_levels():
    with pytest.raises(irt.ModelError, match="10,000 columns"):
        irt.rasch(responses(long_table(200, 60)), easiness="item:person")


PIECES = [
    "age",
    "gender",
    "kind",
    "item",
    "person",
    "school",
    "0",
    "1",
    "2",
    "log",
    "C",
    "poly",
    "scale",
    "I",
    "é",
]
PIECES += [*"+-*:/()|^,`'=. ", "||", " + ", "(1|", "\0"]


@settings(max_examples=400)
@given(st.one_of(st.text(max_size=30), st.lists(st.sampled_from(PIECES), max_size=12).map("".join)))
def test_any_text_parses_or_points_at_its_fault(text):
    try:
        formula = parse(text)
    except irt.ModelError as error:
        message = str(error)
    else:
        message = "^"
        assert all(isinstance(name, str) for name in formula.columns)
        with contextlib.suppress(irt.ModelError, irt.DataError):
            irt.rasch(DATA, easiness=text)
    assert message.endswith("^")


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("gender * age", ["gender[T.M]", "age", "gender[T.M]:age"]),
        ("0 + gender", ["gender[T.M]"]),
        ("C(gender, Treatment('M')) + log(`my age`)", ["C(gender, Treatment('M'))[T.F]", "log(my age)"]),
        ("C(class)", [f"C(class)[T.{n}]" for n in range(1, 5)]),
        ("poly(age, 2) + I(age > 40)", ["poly(age, 2)[1]", "poly(age, 2)[2]", "I(age > 40)"]),
    ],
)
def test_terms_are_named_as_formulaic_names_them(formula, labels):
    assert irt.rasch(DATA, f"{formula} + (1|person)").design.variables["ability_coef"].labels.tolist() == labels


def test_a_categoricals_first_level_is_the_baseline(base):
    data = responses(base.assign(gender=pd.Categorical(base["gender"], ["M", "F"])))
    assert irt.rasch(data, "gender + (1|person)").design.variables["ability_coef"].labels.tolist() == ["gender[T.F]"]


def test_scale_counts_each_person_once(base):
    table = base[(base["age"] > 40) | (base["item"] == "i1")]
    model = irt.rasch(responses(table), "scale(age) + (1|person)")
    _, truth = model.simulate(0, {"ability_coef": 1, "ability_person_sd": 0})
    assert (truth["ability"].mean(), truth["ability"].std(ddof=1)) == pytest.approx((0, 1))


def test_the_datas_own_id_names_work(base):
    data = responses(base.rename(columns={"person": "pupil", "item": "task"}), person="pupil", item="task")
    design = irt.rasch(data, "(1|school/pupil)", "(1|target/task)").design
    assert [effects.group for effects in design.effects] == ["school", "person", "target", "item"]


def test_a_transform_that_fails_names_its_term():
    with pytest.raises(irt.DataError, match=r"log\(position\) is not a finite"):
        irt.rasch(DATA, easiness="log(position)")


def test_an_unknown_column_is_named():
    with pytest.raises(irt.ModelError, match=r"'agee', which is not a column.*age"):
        irt.rasch(DATA, "agee + (1|person)")


@settings(max_examples=10)
@given(st.floats(-4, 5), st.floats(-1e4, 1e4))
def test_the_prior_does_not_depend_on_a_covariates_units_or_origin(power, origin):
    table = long_table(40, 6)
    moved = table.assign(age=(table["age"] + origin) * 10**power, position=(table["position"] - origin) * 10**power)
    formulas = "age * gender + (1 + position|person)", "position * kind + (1|item)"
    first, second = (irt.two_pl(responses(own), *formulas).simulate(3) for own in (table, moved))
    for name in ("ability", "easiness"):
        np.testing.assert_allclose(first.parameters[name], second.parameters[name], atol=1e-5)
    assert_equal = np.testing.assert_array_equal
    assert_equal(first.data.score, second.data.score)
