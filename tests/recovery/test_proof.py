"""A predicate that holds only because something is missing settles nothing."""

from contextlib import suppress

import pytest

from policy.config import Reconcile
from policy.language.scope import Scope
from policy.problems import Problem
from policy.proof import NoProof, proven_state

# committed, absent, a body that shows the effect, and one that shows its absence
CONTRACTS = [
    ("length(probe.body) > `0`", "length(probe.body) == `0`", [{"id": 1}], []),
    ("probe.body[0]", "!(probe.body[0])", [{"id": 1}], []),
    ("probe.body[?id == `1`]", "!(probe.body[?id == `1`])", [{}, {"id": 1}], [{}]),
    ("probe.body.data[0].id", "!(probe.body.data[0].id)", {"data": [{"id": 1}]}, {"data": []}),
    ("probe.body.data[].id", "!(probe.body.data[].id)", {"data": [{"id": 1}]}, {"data": []}),
    ("probe.body.paid", "!(probe.body.paid)", {"paid": True}, {"paid": False}),
    ("probe.body.paid", "probe.status && !(probe.body.paid)", {"paid": 1}, {"paid": False}),
    ("probe.body.paid", "probe.body.id && !(probe.body.paid)", {"paid": 1}, {"id": 7}),
    ("probe.body.is != 'no'", "probe.body.is == 'no'", {"is": "paid"}, {"is": "no"}),
    ("probe.body.a || probe.body.b", "!(probe.body.a || probe.body.b)", {"b": 1}, {"b": None}),
    (
        "probe.body.data.order.id",
        "probe.body.data.order == `null`",
        {"data": {"order": {"id": 1}}},
        {"data": {"order": None}},
    ),
]
NONSENSE = ["<html>Sign in</html>", None, {}, {"error": "slow down"}, {"data": None, "errors": [1]}]


def judged(committed, absent, body, status=200):
    reconcile = Reconcile(call="GET /", committed=committed, absent=absent)
    scope = Scope.from_values({"probe": {"status": status, "header": {}, "body": body}})
    with suppress(NoProof, Problem):
        return proven_state(reconcile, scope)
    return "unknown"


@pytest.mark.parametrize(("committed", "absent", "found", "nothing"), CONTRACTS)
def test_only_a_reply_of_the_expected_shape_is_believed(committed, absent, found, nothing):
    assert judged(committed, absent, found) == "committed"
    assert judged(committed, absent, nothing) == "failed"
    for body in NONSENSE:
        assert [judged(committed, absent, body, status) for status in (200, 404)] == ["unknown"] * 2


@pytest.mark.parametrize(
    ("absent", "status", "body"),
    [
        ("probe.status == `404` || !(probe.body.paid)", 404, "<html>Not found</html>"),
        ("!(probe.body.paid || `false`)", 200, {"id": 7}),
        ("probe.body.id && !(probe.body.paid)", 200, {"id": 7}),
        ("!(probe.body.errors) && probe.body.data", 200, {"data": {"order": None}}),
        ("probe.body.error.code == 'missing'", 404, {"error": {"code": "missing"}}),
    ],
)
def test_a_contract_can_say_that_something_may_be_missing(absent, status, body):
    assert judged("probe.body.paid", absent, body, status) == "failed"


def test_text_can_be_proof():
    assert judged("contains(probe.body, 'PAID')", None, "order 7: PAID") == "committed"
