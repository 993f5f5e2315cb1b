"""Configurations, requests and plans from a few words."""

import json as jsonlib
import textwrap
from contextlib import contextmanager

import pytest

from policy.config import load
from policy.hints import Hints
from policy.language.scope import Scope
from policy.messages import Body, Headers, Request
from policy.plan import Planner
from policy.problems import Code, Problem
from policy.routes import Router

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}


def configure(text, **environ):
    return load(textwrap.dedent(text).lstrip("\n"), filename="gate.yaml", environ=environ)


def request(line="POST /x", body=b"", headers=(), json=None):
    method, target = line.split(" ")
    headers = Headers(headers)
    if json is not None:
        body = jsonlib.dumps(json)
        headers.update(JSON)
    if not isinstance(body, Body):
        body = Body(body.encode() if isinstance(body, str) else body)
    return Request(method, target, headers, body)


def scope(*args, **kwargs):
    return Scope(request(*args, **kwargs))


class Gate:
    """The upstream `shop`, whose route `r` takes every call to /x unless it says otherwise."""

    def __init__(self, upstream=None, top=None, digest_key=b"k" * 32, **route):
        routes = {"r": {"match": "ANY /x", "effect": "irreversible", **route}}
        shop = {"url": "http://shop.test", "routes": routes, **(upstream or {})}
        settings = {"upstreams": {"shop": shop}, **(top or {})}
        config = load(None, filename="", environ={}, overrides=settings)
        self.config = config
        self.upstream = config.upstreams["shop"]
        self.route = self.upstream.routes.get("r")
        self.router = Router(self.upstream)
        self.planner = Planner(config, digest_key)

    def plan(self, *args, **kwargs):
        call = request(*args, **kwargs)
        route, scope = self.router.match(call)
        return self.planner.plan(self.upstream, route, scope, Hints.from_headers(call.headers))

    def terms(self, *args, **kwargs):
        return self.plan(*args, **kwargs).terms


@contextmanager
def refused(words="", code=Code.INVALID_REQUEST):
    with pytest.raises(Problem) as caught:
        yield caught
    assert caught.value.code is code
    assert words in caught.value.cause
