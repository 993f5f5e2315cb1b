"""Compact JSON is read by a quicker parser, which must give what the strict one gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.bodies import jsontext
from tests.policy.test_slices import EDITS, VALUES

NUMBERS = ["0", "-0", "-0.0", "1.50", "1.5", "1e5", "1E+20", "1e+20", "1e999", "NaN", "9" * 40]


def reading(text):
    try:
        value = jsontext.loads(text.encode(errors="surrogatepass"))
    except jsontext.JsonError as error:
        return type(error)
    return repr(value), jsontext.dumps(value, sort=True)


def strict_reading(text):
    """A space at its end keeps any text from being compact."""
    return reading(f"{text} ")


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(VALUES, EDITS, st.integers(0, 200))
def test_any_text_gives_the_same_value_or_kind_of_fault(value, edit, place):
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = text[: place % len(text)] + edit + text[place % len(text) :]
    assert reading(text) == strict_reading(text)


@pytest.mark.parametrize("number", [*NUMBERS, pytest.param("9" * 5000, id="5000 digits")])
def test_a_number_is_read_alike(number):
    text = f'{{"amount":{number}}}'
    assert reading(text) == strict_reading(text)


@pytest.mark.parametrize(
    "text", ['{"a":1,"a":2}', '{"a":1,"a":1}', '[{"b":{"a":1,"\\u0061":2}}]', '{"a":{},"a":{}}']
)
def test_a_repeated_key_is_refused(text):
    with pytest.raises(jsontext.JsonError, match="repeats a key"):
        jsontext.loads(text)


def test_the_shortest_text_that_is_too_deep_is_refused():
    deepest = "[" * jsontext.MAX_DEPTH + "]" * jsontext.MAX_DEPTH
    assert jsontext.dumps(jsontext.loads(deepest)) == deepest.encode()
    with pytest.raises(jsontext.JsonError, match="nested"):
        jsontext.loads(f"[{deepest}]")
