import gzip
import json

import pytest

from policy.language import graphql
from policy.language.expressions import Expression
from policy.language.scope import Scope, reply_values
from policy.language.templates import Template
from policy.messages import Headers, Reply
from policy.problems import Code
from tests.policy.contracts import FORM, JSON, refused, scope


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("status", "unknown root"),
        ("body.kind == refund", "'quotes'"),
        ("lenght(body)", "did you mean `length`"),
        ("length(body, body)", "takes 1"),
        ("body.items[?ok == true]", "backticks"),
        ("response.headers.x", "did you mean `header`"),
        ("header.X_Tenant", "header.x_tenant"),
        ("header.x-tenant", "not valid JMESPath"),
        ("probe.body[?id == body.id]", r"use where\("),
        ("@", "start from a root"),
        ("!response.body.ok", r"write `!\("),
        ("body.items[?!stock.low]", r"write `!\("),
        ("!body[?ok]", r"write `!\("),
        ("!body[].sku", r"write `!\("),
        ("probe.status != '200'", "is a number"),
        ("body.a && '409' == response.status", "is a number"),
        ("query.dry_run == `true`", "is text"),
        ("probe.header.x_total != `0`", "is text"),
        ("path.id > `7`", "is text"),
        ("", "not valid JMESPath"),
        ("(" * 2000, "not valid JMESPath"),
    ],
    ids=lambda text: text[:30],
)
def test_what_could_never_work_fails_to_compile(source, cure):
    with pytest.raises(ValueError, match=cure):
        Expression(source)


@pytest.mark.parametrize(
    ("source", "roots"),
    [
        ("body.items[?body == 'x'].query | [0]", {"body"}),
        ("where(probe.body, 'a', query.a)[:1]", {"probe", "query"}),
        ("{a: method, b: sort_by(body.x, &path)}", {"method", "body"}),
        ("body.true.[a, b] || header.*", {"body", "header"}),
    ],
)
def test_roots(source, roots):
    assert Expression(source).roots == roots


def test_the_request_is_seen_as_documented():
    call = scope(
        "POST /x?a=1&b=2&b=%C3%A9",
        "metadata[order_id]=7&items[1][sku]=b&items[0][sku]=a&t[][x]=1&t[][y]=2&t[][x]=3",
        {**FORM, "X-Tenant": "acme"},
    )
    found = Expression("[method, query, header.x_tenant, body]").search(call)
    assert found[:3] == ["POST", {"a": "1", "b": ["2", "é"]}, "acme"]
    assert found[3] == {
        "metadata": {"order_id": "7"},
        "items": [{"sku": "a"}, {"sku": "b"}],
        "t": [{"x": "1", "y": "2"}, {"x": "3"}],
    }


@pytest.mark.parametrize("headers", [JSON, FORM, {}, {"content-type": "Application/JSON; a=b"}])
def test_json_is_read_under_any_label_and_after_a_bom(headers):
    assert Template("{body.id}").text(scope(body='\ufeff {"id": 7}', headers=headers)) == "7"


@pytest.mark.parametrize(
    ("body", "headers", "words"),
    [
        ('{"id": 1, "id": 2}', JSON, "repeats a key"),
        ('{"id": 1, "\\u0069d": 2}', FORM, "repeats a key"),
        ('{"id": hunter2}', JSON, "not valid JSON"),
        (b'{"id": "\xff"}', JSON, "UTF-8"),
        ('{"id": "+AGE-"}', {"Content-Type": 'application/json; charset="utf_7"'}, "UTF-7"),
        ("[" * 129 + "]" * 129, JSON, "nested"),
        ("[" * 100_000, JSON, "nested"),
        ('{"id": %s}' % ("9" * 5000), JSON, "digits"),
        ("id=1&id=2", FORM, "not a list"),
        ("id=1&id[a]=2", FORM, "both"),
        ("id" + "[a]" * 40 + "=1", FORM, "brackets"),
        ("hunter2", {"Content-Encoding": "gzip"}, "gzip"),
        ("hunter2", {"Content-Type": "multipart/form-data"}, "multipart"),
        ("{}", JSON, "`body.id`, which is missing"),
        ('{"id": ""}', JSON, "`body.id`, which is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_gives_no_sure_value_is_refused(body, headers, words):
    with refused(words) as caught:
        Template("{body.id}").text(scope(body=body, headers=headers))
    assert "hunter2" not in caught.value.detail


def test_a_body_past_the_limit_is_refused_only_when_needed():
    call = scope(body=gzip.compress(b" " * (5 << 20)), headers={"Content-Encoding": "gzip"})
    assert Template("{method}").text(call) == "POST"
    with refused(code=Code.TOO_LARGE):
        Template("{body.id}").text(call)


def test_templates():
    call = scope(json={"n": 7.0, "on": True, "items": [{"sku": "a"}, {"sku": 2}], "at": ["x", "y"]})
    assert Template("{{{body.n}}}:{ body.on }:{body.no || '}'}").text(call) == "{7}:true:}"
    assert Template("{body.at}").value(call) == ["x", "y"]
    assert Template("{ {a: body.on} }").value(call) == {"a": True}
    assert Template("{body.items[*].sku}@{body.at}").texts(call) == ["a@x", "a@y", "2@x", "2@y"]


@pytest.mark.parametrize(
    "source",
    ["body.items[*].sku", "body.items[].sku", "body.items[?n].sku", "body.none", "body.o.*.sku"],
)
def test_no_item_goes_without_its_lock(source):
    items = [{"sku": "a", "n": 1}, {"n": 0}]
    call = scope(json={"items": items, "none": [], "o": dict(enumerate(items))})
    with refused(source):
        Template(f"sku:{{{source}}}").texts(call)


def test_combinations_are_bounded_before_they_are_made():
    with refused("1,000"):
        Template("{body}{body}{body}{body}").texts(scope(json=list(range(999))))


def test_numbers_are_never_rounded_even_when_sealed():
    call = scope(
        body='{"a": 0.10000000000000000001, "b": 123456789012345678901234, "c": "\\ud83d"}'
    )
    sealed = json.loads(json.dumps(call.values({"body", "probe"})))
    for seen in (call, Scope.from_values(sealed)):
        text = Template("{body.a} {body.b} {body.c}").text(seen)
        assert text == "0.10000000000000000001 123456789012345678901234 \ud83d"
        assert Expression("abs(body.a) < `1`").holds(seen)


def test_where_and_from_json():
    probe = {"body": [{"m": {"order": "7"}}, {"m": {"order": 8}}, {}, 3]}
    call = scope(json={"order": 7, "raw": '{"a": 1}'}).extended(probe=probe)
    assert Expression("where(probe.body, 'm.order', body.order)").search(call) == probe["body"][:1]
    assert Expression("from_json(body.raw).a").search(call) == 1
    with refused("where()"):
        Expression("!where(probe.body, 'm.order', body.typo)").holds(call)


def test_full_path():
    call = scope(json={"paths": ["a", "/b"], "folder": "/in"})
    assert Expression("full_path(body.paths, body.folder)").search(call) == ["/in/a", "/b"]
    assert Expression("full_path(body.paths[0], body.absent)").search(call) == "a"


def test_a_failed_function_does_not_quote_the_value():
    with refused("abs()") as caught:
        Expression("abs(body.card)").holds(scope(json={"card": "hunter2"}))
    assert "hunter2" not in caught.value.detail


def test_an_absent_or_unreadable_reply_proves_nothing():
    absent = Expression("probe.body.id == `null`")
    garbled = scope().extended(probe=reply_values(Reply(200, Headers(JSON), b'{"id":')))
    for seen in (scope(), garbled, Scope.from_values(garbled.values({"probe"}))):
        with refused("needs `probe"):
            absent.holds(seen)
    assert Expression("probe.status == `200`").holds(garbled)


def test_graphql_sees_through_aliases_fragments_and_comments():
    document = """# query
        query Look { order }
        mutation Pay { query: charge { id } ...More ... on Mutation { email } }
        fragment More on Mutation { refund ...More }"""
    call = scope(json={"query": document, "operationName": "Pay"})
    assert call["graphql"] == {"type": "mutation", "fields": ["charge", "refund", "email"]}
    assert scope("GET /x?query=%7Bme%7D")["graphql"] == {"type": "query", "fields": ["me"]}
    for unclear in ({"query": document}, {"query": "{"}, {"query": "{a" * 5000}, [], {}):
        with refused("GraphQL"):
            scope(json=unclear)["graphql"]
    with refused("both"):
        scope("POST /x?query=mutation%7Bpay%7D", json={"query": "{me}"})["graphql"]


def test_graphql_without_its_extra_fails_at_load(monkeypatch):
    monkeypatch.setattr(graphql, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"effectgate\[graphql\]"):
        Expression("graphql.type")
