import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.hints import Hints
from policy.problems import Code, Problem
from tests.policy.contracts import FORM, JSON, Gate, refused

GATE = Gate()


def member(gate=GATE, line="POST /x", **hints):
    headers = {f"Effect-{name}": value for name, value in {"group": "g", **hints}.items()}
    return gate.terms(line, headers=headers)


def test_a_template_key_wins_over_the_header_which_still_reaches_the_tool():
    gate = Gate(key="{body.order}")
    first = gate.terms(json={"order": 7}, headers={"Idempotency-Key": '"a"'})
    retry = gate.terms(json={"order": "7"}, headers={"Idempotency-Key": "b", "Authorization": "x"})
    assert first.identity == retry.identity != gate.terms(json={"order": 8}).identity
    assert (first.key, first.key_from_template, first.tool_key) == ("7", True, '"a"')


def test_a_header_key_is_the_same_quoted_or_bare_on_any_route():
    bare = GATE.terms("POST /x", headers={"idempotency-key": "k"})
    quoted = GATE.terms("POST /other", headers={"Idempotency-Key": '"k"'})
    assert bare.identity == quoted.identity is not None
    assert (quoted.key, quoted.key_from_template) == ("k", False)
    renamed = Gate({"key_header": "Request-Key"}).terms(headers={"Request-Key": "k"})
    assert (renamed.identity, renamed.credential) == (bare.identity, bare.credential)


def test_a_name_in_a_group_is_no_key():
    assert member(name="a").identity is None
    with refused(code=Code.KEY_REQUIRED):
        member(Gate(require_key=True), name="a")


def test_a_caller_replaces_the_credential_and_separates_keys():
    gate = Gate({"caller": "{header.x_user}"})
    ann, ann_later, bob = (
        gate.terms(headers={"X-User": user, "Authorization": token, "Idempotency-Key": "k"})
        for user, token in [("ann", "1"), ("ann", "2"), ("bob", "1")]
    )
    assert ann == ann_later
    assert (ann.identity != bob.identity, ann.credential != bob.credential) == (True, True)


def test_tenants_share_no_id():
    gate = Gate(top={"tenant": "{header.t}"}, resources="r", provides="p", requires="q")

    def ids(tenant):
        hints = {"Idempotency-Key": "k", "Effect-Group": "g", "Effect-Position": "2"}
        t = gate.terms(headers={"T": tenant, **hints})
        names = [*t.resources, *t.provides, *t.needs, t.member.group]
        return {t.identity, t.twin, *t.member.marks, *(name.id for name in names)}

    assert len(ids("a") | ids("b")) == 16
    with refused("header.t"):
        gate.terms()


def test_twins_need_the_same_credential_and_a_window():
    assert GATE.terms().twin == GATE.terms().twin != GATE.terms(headers={"Cookie": "c"}).twin
    assert Gate(window=0).terms().twin is None


def test_the_terms_carry_the_routes_settings():
    terms = Gate(commutes="add", hold="forever", twins="duplicates", settle="2s").terms()
    assert (terms.shares, terms.hold_forever) == ("commutes:add", True)
    assert (terms.twins_are_duplicates, terms.window_ms, terms.grace_ms) == (True, 600_000, 250)
    assert (terms.settle_ms, terms.retain_ms) == (2000, 86_400_000)


def test_only_a_read_that_takes_part_in_something_is_recorded():
    assert not GATE.plan("GET /plain", headers={"Idempotency-Key": "k"}).recorded
    assert GATE.plan("GET /plain", headers={"Effect-Group": "g"}).recorded
    for setting in ("resources", "requires", "follows", "provides", "group"):
        plan = Gate(effect="read", **{setting: "a"}).plan("GET /x")
        assert (plan.recorded, plan.terms.shares, plan.terms.twin) == (True, "read", None)
        assert plan.terms.credential


def test_an_inferred_update_locks_its_path_for_its_credential():
    def lock(line, **headers):
        return [resource.id for resource in GATE.terms(line, headers=headers).resources]

    assert lock("PUT /Docs/01?a=1&b=2") == lock("PATCH /docs//1/?b=2&a=1") != lock("PUT /docs/1")
    assert lock("DELETE /me", Authorization="a") != lock("DELETE /me", Authorization="b")
    assert lock("POST /docs/1") == []
    assert GATE.terms("PUT /a?token=hunter2").resources[0].label == "shop:/a"


def test_lists_are_deduplicated_and_bounded():
    gate = Gate(resources=["{body.a}", "{body.b}"], requires="{body.b}", follows=["{body.b}", "f"])
    terms = gate.terms(json={"a": ["X", "x", 7], "b": "07"})
    assert [resource.label for resource in terms.resources] == ["X", "7"]
    assert [(need.kind, need.label) for need in terms.needs] == [
        ("requires", "07"),
        ("follows", "f"),
    ]
    with refused("1,000 resources"):
        gate.terms(json={"a": list(range(1000)), "b": "one more"})


def test_a_dependent_needs_the_ids_that_its_predecessor_holds():
    first, second = member(name="a, b", position="1"), member(position="2", after='"a, b",')
    assert [need.id for need in second.needs] == first.member.marks
    assert [(need.kind, need.label) for need in second.needs] == [
        ("after", "a, b"),
        ("after", "#1"),
    ]
    assert (first.needs, second.member.name) == ([], "#2")
    provided = Gate(provides="paid:7").terms().provides[0]
    assert Gate(requires="paid:{body}").terms(body="7").needs[0].id == provided.id


def test_the_headers_group_wins_over_the_contracts():
    gate = Gate(group="order:{body.id}", required=True)
    assert gate.terms(json={"id": 7}).member.group.label == "order:7"
    assert (member(gate).member.group.label, member(gate).member.required) == ("g", True)


def test_a_call_cannot_wait_for_itself():
    for hints in ({"name": "a", "after": "b, a"}, {"name": "#1", "position": "2"}):
        with refused(code=Code.DEPENDENCY_CYCLE):
            member(**hints)
    with refused(code=Code.DEPENDENCY_CYCLE):
        Gate(provides="a", requires="a").terms()


def test_require_order():
    gate = Gate(require_order=True)
    assert member(gate, position="1").member.position == 1
    with refused("Effect-Position"):
        member(gate, name="a")


@pytest.mark.parametrize(
    "headers",
    [
        [("Idempotency-Key", "")],
        [("Idempotency-Key", "k" * 256)],
        [("Idempotency-Key", "\udcff")],
        [("Idempotency-Key", "a"), ("Idempotency-Key", "b")],
        [("Effect-Name", "no group")],
        [("Effect-After", "no group")],
        [("Effect-Position", "1")],
        *([("Effect-Group", "g"), ("Effect-Position", n)] for n in ["0", "-1", "²", "9" * 5000]),
        [("Effect-Group", "g"), ("Effect-After", ",".join(map(str, range(1001))))],
    ],
)
def test_bad_hints_are_refused(headers):
    with refused():
        GATE.terms(headers=headers)


@pytest.mark.parametrize("hints", [{"key": 7}, {"after": [None]}, {"after": 1}, {"position": True}])
def test_hints_from_json_are_checked_too(hints):
    with refused():
        Hints(**hints)


GUARDED = Gate(key="{body.a}", resources="{body.b || query.b}", provides="{to_string(body)}")
PIECES = [*'{}[]":,&=%\\ab1.e-', '"a":', '"b":', "a=", "b=", "%ff", "\\ud83d", "\\u0000", "1e999"]
NOISE = st.lists(st.sampled_from([*PIECES, "NaN", "x" * 300]), max_size=8).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(NOISE, NOISE, st.sampled_from(['{"a":"%s"}', '{"a":%s}', "a=%s", "%s"]), st.booleans())
def test_any_request_gives_storable_terms_or_a_typed_error(query, noise, shape, as_form):
    for gate in (GATE, GUARDED):
        try:
            result = gate.terms(f"PUT /x?b={query}", shape % noise, FORM if as_form else JSON)
        except Problem as problem:
            result = problem.document()
        assert len(msgspec.msgpack.encode(result)) < 4000
