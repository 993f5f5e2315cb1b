import gzip

import pytest

from policy.messages import Headers, Reply
from policy.outcome import judge, needs_body
from tests.policy.contracts import JSON, Gate, scope


def outcome(route, status, body=b"", headers=JSON, **options):
    result = judge(route, scope(), Reply(status, Headers(headers), body), **options)
    return result.state, result.live, result.next


@pytest.mark.parametrize(
    ("statuses", "headers", "expected"),
    [
        ([200, 202, 204, 303], {}, ("committed", False, None)),
        ([400, 404, 409, 501], {}, ("failed", False, "repair")),
        ([307, 308], {"location": "/b"}, ("failed", False, "repair")),
        ([425, 429, 503], {"retry-after": "1"}, ("failed", False, "retry")),
        ([301, 302, 500], {}, ("unknown", False, "check")),
        ([502, 503, 504, 599], {}, ("unknown", True, "check")),
    ],
)
def test_the_status_table(statuses, headers, expected):
    route = Gate().route
    assert {outcome(route, status, headers=headers) for status in statuses} == {expected}


def test_a_read_is_answered_by_a_redirect_and_is_never_live():
    route = Gate(effect="read").route
    assert outcome(route, 304) == ("committed", False, None)
    assert outcome(route, 502) == ("unknown", False, "check")


def test_the_contract_comes_first_with_unknown_before_failed_before_committed():
    route = Gate(outcome={"unknown": 202, "failed": [202, 500], "committed": [409, 500]}).route
    assert outcome(route, 202) == ("unknown", True, "check")
    assert outcome(route, 500) == ("failed", False, "repair")
    assert outcome(route, 409) == ("committed", False, None)
    assert not needs_body(route)


def test_a_predicate_that_cannot_see_the_body_gives_unknown():
    route = Gate(outcome={"failed": "response.body.error == 'no'"}).route
    refusal = gzip.compress(b'{"error": "no"}')
    assert needs_body(route)
    assert outcome(route, 200, refusal, {"Content-Encoding": "gzip"})[0] == "failed"
    assert outcome(route, 200, b"{}")[0] == "committed"
    assert outcome(route, 200, b'{"error": ')[0] == "unknown"
    assert outcome(route, 200, body_complete=False)[0] == "unknown"


def test_a_predicate_on_headers_needs_no_body():
    route = Gate(outcome={"failed": "response.header.x_error"}).route
    assert not needs_body(route)
    assert outcome(route, 200, headers={"X-Error": "1"}, body_complete=False)[0] == "failed"


def test_a_form_that_may_have_been_cut_short_fails_no_write():
    rule = {"failed": "response.body.ack != 'ok'"}
    route = Gate(outcome=rule).route
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert outcome(route, 200, b"id=7&a", form)[0] == "unknown"
    assert outcome(route, 200, b"id=7&a", form | {"content-length": "6"})[0] == "failed"
    assert outcome(route, 200, b"id=7&ack=no", form)[0] == "failed"
    assert outcome(route, 200, b'{"id": 7}', form)[0] == "failed"


@pytest.mark.parametrize(
    ("body", "state"), [(b"", "unknown"), (b'{"error": "idem', "unknown"), (b'{"a": 1}', "failed")]
)
def test_a_conflict_whose_json_was_cut_proves_nothing(body, state):
    reply = Reply(409, Headers({"Content-Type": "application/json"}), body, ends_at_close=True)
    assert judge(Gate().route, scope(), reply).state == state
