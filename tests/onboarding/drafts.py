"""What must hold of every draft."""

import re
from urllib.parse import quote

from policy.config import load
from policy.hints import Hints
from policy.lint import lint
from policy.messages import Headers, Request
from policy.plan import Planner
from policy.routes import Router


def checked(text):
    """The draft's one upstream. It loads with no warning of its own making, and no environment."""
    config = load(text, filename="draft.yaml", environ={})
    # A description may itself have its server's path in its operations' paths again.
    assert [fault for fault in lint(config) if "repeats the path" not in fault.message] == []
    [upstream] = config.upstreams.values()
    router, planner = Router(upstream), Planner(config, b"")
    for route in upstream.routes.values():
        if route.match and not route.key:
            method = min(route.match.methods)
            target = route.match.filled(quote("\1"), "\1/" * 300)
            taken, scope = router.match(Request(method, target, Headers()))
            # A {rest*} yields to one that begins deeper.
            assert taken is route or len(taken.match.outline) > len(route.match.outline)
            planner.plan(upstream, taken, scope, Hints())  # it raises for a call that is refused
    return upstream


def with_maybes_on(text):
    text = re.sub(r"(?m)^( +)# (\w+: .* # maybe: )", r"\1\2", text)
    undone = r"(?m)^(        effect: )irreversible(?=.*\n(?:        .*\n)*?        compensate: )"
    return re.sub(undone, r"\1compensatable", text)
