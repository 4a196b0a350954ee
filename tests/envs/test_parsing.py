"""Environment arguments and wrappers, as people type them."""

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from rollcast import RollcastError
from rollcast.policy.recipe import CustomWrapper, EnvKwargs, EnvWrappers, parse_value
from tests.support.own_environments import Bonus

kwargs, wrappers = TypeAdapter(EnvKwargs).validate_python, TypeAdapter(EnvWrappers).validate_python


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("12", 12),
        ("True", True),
        ("false", False),
        ("None", None),
        ("(1, [2.0])", [1, [2.0]]),
        ("{'a': 1}", {"a": 1}),
        ('"12"', "12"),
        ("8x8", "8x8"),
        ("a=b", "a=b"),
        ("", ""),
    ],
)
def test_a_value_is_json_a_literal_or_text(text, value):
    assert repr(parse_value(text)) == repr(kwargs(f"x={text}")["x"]) == repr(value)


def test_arguments_come_from_strings_or_python_as_plain_json():
    assert kwargs(["g=2", '{"a": "b=c"}']) == {"g": 2, "a": "b=c"}
    given = {"a": (np.float32(0.5), np.int64(2)), "b": {"c": np.bool_(True)}, "d": np.arange(2)}
    assert repr(kwargs(given)) == "{'a': [0.5, 2], 'b': {'c': True}, 'd': [0, 1]}"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("g", "'g' is neither KEY=VALUE nor a JSON object"),
        ("g=NaN", "g must be a finite number"),
        ("g=-inf", "g must be a finite number"),
        ({"a": {"b": [np.nan]}}, "a.b must be a finite number"),
        ({"make": print}, "make must be JSON data"),
        ({"dtype": np.float32}, "dtype must be JSON data"),
        ({"a": {1: 2}}, "The key a.1 must be text"),
        (["g=1", "g=2"], "g is given twice"),
        (f"g={'[' * 50}{']' * 50}", "g is nested too deeply"),
    ],
)
def test_a_bad_argument_is_named(given, message):
    with pytest.raises(ValidationError, match=message):
        kwargs(given)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [("a.b:C", {}), ("a.b:C(n=-1, s='x:(y)', l=[True])", {"n": -1, "s": "x:(y)", "l": [True]})],
)
def test_a_wrapper_is_read_and_written_back(text, arguments):
    wrapper = CustomWrapper.parse(text)
    assert (wrapper.entry_point, wrapper.arguments, str(wrapper)) == ("a.b:C", arguments, text)


@pytest.mark.parametrize(
    "text",
    [
        "C",
        "a.C",
        "a:b.C",
        "a:C(1)",
        "a:C(n=f())",
        "a:C(n=1",
        "a:C()()",
        "a:C(**{})",
        "a:C(n=1,n=2)",
    ],
)
def test_a_malformed_wrapper_is_refused(text):
    with pytest.raises(RollcastError, match=r"is not a wrapper\. Write module:Class"):
        CustomWrapper.parse(text)


def test_wrappers_are_texts_or_classes():
    class Local(Bonus):
        pass

    assert wrappers("a:B(n=1, m=2)") == ("a:B(n=1, m=2)",)
    assert wrappers([Bonus, "a:B"]) == ("tests.support.own_environments:Bonus", "a:B")
    for given, message in [(["a:B"] * 9, "at most 8"), (Local, "top level"), ([len], "is a class")]:
        with pytest.raises(ValidationError, match=message):
            wrappers(given)
