"""What a probe's reply proves.

JMESPath gives null for whatever is missing, so `!(probe.body.paid)` holds for an error message,
and `length(probe.body)` counts the characters of a login page. Neither may settle an effect.
"""

from typing import Any

import jmespath
from jmespath import visitor
from jmespath.exceptions import JMESPathError

from policy.config import Reconcile
from policy.effect import State
from policy.language.expressions import Expression
from policy.language.interpreter import LENIENT, Functions, Node, is_true
from policy.language.scope import Scope


class NoProof(Exception):
    """Why a probe settled nothing, in words that quote neither side."""


def proven_state(reconcile: Reconcile, scope: Scope) -> State:
    """`scope` has the `probe`. Raises NoProof, or a Problem if a predicate has no truth."""
    if _holds(reconcile.committed, scope):
        return State.COMMITTED
    if reconcile.absent and _holds(reconcile.absent, scope):
        return State.FAILED
    raise NoProof("no predicate holds")


def _holds(predicate: Expression, scope: Scope) -> bool:
    probe = scope["probe"]
    reads_fields = any(chain[:2] == ("probe", "body") and chain[2:] for chain in predicate.chains)
    # A login page fails `committed`, which must not open the way to an `absent` of "all else".
    if reads_fields and probe["status"] < 300 and not isinstance(probe.get("body"), dict):
        raise NoProof("the reply's body has no fields")
    if not predicate.holds(scope):
        return False
    values = {root: scope[root] for root in predicate.roots}
    tree = jmespath.compile(predicate.source).parsed
    try:
        if is_true(_Wary(probe.get("body")).visit(tree, values)):
            return True
    except NoProof as doubt:
        raise NoProof(f"`{predicate}` holds only because {doubt}") from None
    except (JMESPathError, TypeError):  # on a branch that a missing value had hidden
        pass
    raise NoProof(f"`{predicate}` holds only because a value is missing")


class _Wary(visitor.TreeInterpreter):
    """Refuses a missing field, and a list that is none. Items of a list may lack what they like."""

    def __init__(self, body: Any) -> None:
        super().__init__(visitor.Options(custom_functions=Functions()))
        self._body = body
        self._fields_found = 0  # in the body

    def visit_field(self, node: Node, value: Any) -> Any:
        if not (isinstance(value, dict) and node["value"] in value):
            raise NoProof(f"there is no `{node['value']}`")
        self._fields_found += value is self._body
        return value[node["value"]]

    def visit_subexpression(self, node: Node, value: Any) -> Any:
        for step in node["children"]:
            value = self.visit(step, value)
            if value is None and step["type"] == "index_expression":
                break  # a list that has no such item has said so
        return value

    def visit_or_expression(self, node: Node, value: Any) -> Any:
        """`a || b` is how a contract says that `a` is optional."""
        try:
            first = self.visit(node["children"][0], value)
        except NoProof:
            first = None
        return first if is_true(first) else self.visit(node["children"][1], value)

    def visit_and_expression(self, node: Node, value: Any) -> Any:
        """One side that finds what it expects in the body vouches for the reply."""
        if any(self._vouches(side, value) for side in node["children"]):
            return LENIENT.visit(node, value)
        return super().visit_and_expression(node, value)

    def _vouches(self, node: Node, value: Any) -> bool:
        before = self._fields_found
        try:
            return is_true(self.visit(node, value)) and self._fields_found > before
        except NoProof:
            return False

    def visit_index(self, node: Node, value: Any) -> Any:
        _need(list, value)
        return LENIENT.visit(node, value)

    def visit_projection(self, node: Node, value: Any) -> Any:
        _need(dict if node["type"] == "value_projection" else list, self._first(node, value))
        return LENIENT.visit(node, value)

    visit_filter_projection = visit_value_projection = visit_flatten = visit_projection

    def visit_expref(self, node: Node, value: Any) -> Any:
        return LENIENT.visit(node, value)

    def visit_function_expression(self, node: Node, value: Any) -> Any:
        if node["value"] == "length" and self._first(node, value) is self._body:
            _need(list, self._body)
        return super().visit_function_expression(node, value)

    def _first(self, node: Node, value: Any) -> Any:
        return self.visit(node["children"][0], value)


def _need(kind: type, value: Any) -> None:
    if not isinstance(value, kind):
        raise NoProof(f"there is no {'list' if kind is list else 'object'} where it expects one")
