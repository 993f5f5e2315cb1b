"""A body that is read or written in slices gives what it gives in one go, so fingerprints hold."""

import json
import tracemalloc
from unittest.mock import patch
from urllib.parse import unquote_plus

from hypothesis import given, settings
from hypothesis import strategies as st

from policy.bodies import forms, jsontext, slices

TEXTS = st.text(st.sampled_from('ab,:[]{}"\\ \x00é\uffff😀'), max_size=4) | st.just("\ud83d")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXTS, inner, max_size=6),
    max_leaves=30,
)
EDITS = st.just("") | st.sampled_from([*',:[]{}" \n0e', '"a":1,"a":2,', "1.50,"])


def outcome(text):
    try:
        value = jsontext.loads(text)
    except jsontext.JsonError as error:
        return type(error)
    return jsontext.dumps(value), jsontext.dumps(value, sort=True)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(VALUES, st.sampled_from([None, 1]), EDITS, st.integers(0, 200), st.integers(1, 24))
def test_any_text_gives_the_same_value_bytes_or_kind_of_fault(value, indent, edit, place, length):
    text = json.dumps(value, indent=indent)
    text = text[: place % len(text)] + edit + text[place % len(text) :]
    whole = outcome(text)
    with patch.multiple(slices, SLICE_LENGTH=length, _ITEMS_PER_BLOCK=2):
        assert outcome(text) == whole


def test_a_long_text_gives_what_the_standard_library_gives():
    value = {f"{n * 7919 % 10007}é": [n, {"b": None, "a": "x" * (n % 50)}] for n in range(10_000)}
    expected = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    assert jsontext.dumps(jsontext.loads(json.dumps(value)), sort=True) == expected.encode()


def test_a_text_that_is_wide_at_every_level_can_be_sorted_at_the_greatest_depth():
    depth = jsontext.MAX_DEPTH
    text = f'{("[" + "0," * 1000) * depth}"{"x" * slices.SLICE_LENGTH}"{"]" * depth}'
    assert jsontext.dumps(jsontext.loads(text), sort=True) == text.encode()


FORM_PIECES = [*"%+a8é\n\udca9", "%41", "%C3", "%a9", "%E2", "%82", "%F0", "%9F", "%F0%9F%98%80"]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(FORM_PIECES), max_size=12).map("".join), st.integers(1, 12))
def test_any_field_of_a_form_gives_the_same_text(text, length):
    with patch.object(forms, "SLICE_LENGTH", length):
        assert forms.read_pairs(f"a={text}") == [
            ("a", unquote_plus(text, errors="surrogateescape"))
        ]


def test_a_long_field_of_escapes_takes_little_memory():
    text = "a=" + "%41" * 100_000 + "%80" * 100_000
    tracemalloc.start()
    forms.read_pairs(text)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * len(text)
