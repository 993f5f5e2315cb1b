"""Results passed from call to call: `{"$expr": "results.reserve.body.id"}`."""

from collections.abc import Callable, Mapping
from typing import Any

from policy import identity
from policy.groups.batch import BatchCall, check_posted_expression, invalid
from policy.language.expressions import Expression
from policy.language.scope import Scope
from policy.problems import Code, Problem

MAX_PASSED_BYTES = 64 * 1024 * 1024
_VALUE_BYTES = 32  # what each value counts for, beyond its text

_FIELDS = ("method", "path", "tool", "headers", "key", "json_", "form", "text")
_HARMLESS = {"method": "GET", "path": "/", "tool": "tool", "headers": {}, "json_": {}, "form": {}}


class Allowance:
    """How much one batch may pass on. A short batch can name a large result many times."""

    def __init__(self) -> None:
        self._left_bytes = MAX_PASSED_BYTES

    def spend(self, value: Any) -> None:
        values = [value]
        while values:
            value = values.pop()
            self._left_bytes -= _VALUE_BYTES + (len(value) if isinstance(value, str) else 0)
            if self._left_bytes < 0:
                limit = f"{MAX_PASSED_BYTES >> 20} MiB"
                raise Problem(Code.TOO_LARGE, f"A batch may pass on {limit} of results in all.")
            if isinstance(value, dict | list):
                values += value
            if isinstance(value, dict):
                values += value.values()


class Blanks:
    """The values of one call that earlier calls are to give. Raises a Problem for a bad one."""

    def __init__(self, call: BatchCall) -> None:
        self._call = call
        self._expressions: dict[str, Expression] = {}
        # Equal expressions give equal values, so a plan still sees which calls conflict.
        self.preview = self._filled(self._compile)

    def __bool__(self) -> bool:
        return bool(self._expressions)

    @property
    def hides_route(self) -> bool:
        """Whether even the shape of the request has to wait for a result."""
        call = self._call
        return any(_is_blank(value) for value in (call.method, call.path, call.tool))

    @property
    def outline(self) -> BatchCall:
        """The preview with nothing wrong in it that a result could put right."""
        blank = {f: value for f, value in _HARMLESS.items() if _is_blank(getattr(self._call, f))}
        return self.preview.model_copy(update=blank)

    def reads(self, name: str) -> bool:
        """Whether a value may come from the result of that call."""
        chains = (chain for one in self._expressions.values() for chain in one.chains)
        return any(len(chain) == 1 or chain[1] == name for chain in chains)

    def fill(self, results: Mapping[str, Any], allowance: Allowance) -> BatchCall:
        scope = Scope.from_values({"results": results})

        def value(source: str) -> Any:
            try:
                found = self._expressions[source].search(scope, strict=True)
            except Problem:
                found = None
            if found is None:
                raise invalid(f"`{source}` finds nothing in the results.")
            allowance.spend(found)
            return found

        return self._filled(value)

    def _filled(self, value: Callable[[Any], Any]) -> BatchCall:
        call = self._call
        fields = {field: _replace(getattr(call, field), value) for field in _FIELDS}
        return call.model_copy(update=fields) if self._expressions else call

    def _compile(self, source: Any) -> str:
        if not isinstance(source, str):
            raise invalid("`$expr` must be text.")
        check_posted_expression("`$expr`", source)
        try:
            expression = self._expressions[source] = Expression(source)
        except ValueError as error:
            raise invalid(f"`$expr` is wrong: {error}.") from None
        for root, *within in sorted(expression.chains):
            if root != "results":
                raise invalid(f"`$expr` sees only `results`, not `{root}`.")
            if within and within[0] not in self._call.after:
                raise invalid(f"`$expr` reads `{within[0]}`, so put that name in `after`.")
        return identity.digest("blank", source)


def _is_blank(node: Any) -> bool:
    return isinstance(node, dict) and "$expr" in node and len(node) == 1


def _replace(node: Any, value: Callable[[Any], Any]) -> Any:
    if _is_blank(node):
        return value(node["$expr"])
    if isinstance(node, dict):
        return {name: _replace(child, value) for name, child in node.items()}
    if isinstance(node, list):
        return [_replace(child, value) for child in node]
    return node
