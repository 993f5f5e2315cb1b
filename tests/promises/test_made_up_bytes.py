"""A retry is the same call, whatever time or boundary its client puts in the body."""

import gzip
from itertools import count

import pytest

from policy import identity
from policy.bodies import steady
from policy.language.scope import Scope
from tests.policy.contracts import JSON, Gate, request

CONFIG = """
upstreams:
  shop:
    routes:
      bulk: {match: POST /bulk, effect: irreversible, twins: duplicates}
"""
GZIP = {"Content-Encoding": "gzip"}


def ndjson(text, nth):
    return gzip.compress(f'{{"index":{{}}}}\n{{"a":"{text}"}}\n'.encode(), mtime=nth), JSON | GZIP


def large_json(text, nth):
    return gzip.compress(f'["{"x" * 5_000_000}{text}"]'.encode(), mtime=nth), JSON | GZIP


def bare_lf(text, nth):
    edge = f"==={nth}=="
    body = f"--{edge}\nContent-Type: text/plain\n\n{text}\n--{edge}--\n"
    return body.encode(), {"Content-Type": f'multipart/related; boundary="{edge}"'}


def nested(text, nth):
    changes = "".join(
        f"--b{nth}\r\nContent-Type: multipart/mixed; boundary={edge}\r\n\r\n"
        f"--{edge}\r\nContent-Type: application/http\r\n\r\n{text}\r\n--{edge}--\r\n"
        for edge in (f"b{nth}_Set", f"c{nth}")
    )
    headers = {"Content-Type": f"multipart/mixed; boundary=b{nth}"}
    return f"{changes}--b{nth}--".encode(), headers


def folded_and_gzipped(text, nth):
    body, headers = nested(text, nth)
    body = body.replace(b"; boundary", b";\r\n boundary").replace(b"\r\n", b"\n")
    return gzip.compress(body, mtime=nth), headers | GZIP


SHAPES = pytest.mark.parametrize("shape", [ndjson, large_json, bare_lf, nested, folded_and_gzipped])


@SHAPES
async def test_a_retry_is_sent_once_and_another_call_is_sent(gate, tool, uid, shape):
    sent = []
    for nth, text in enumerate([uid, uid, uid + "2"], 1):
        body, headers = shape(text, nth)
        await gate.post("/bulk", body=body, headers=headers)
        sent.append(len(tool.ledger))
    assert sent == [1, 1, 2]


def fingerprints(body, headers):
    gate, scope = Gate(), Scope(request("POST /x", body, headers))
    return identity.fingerprints(gate.upstream, gate.route, scope, b"k")


@SHAPES
def test_the_former_fingerprint_is_kept(shape, monkeypatch):
    current, former = fingerprints(*shape("a", 1))
    monkeypatch.setattr(steady, "steady_bytes", lambda *_: None)
    assert fingerprints(*shape("a", 1))[0] == former != current


@pytest.mark.parametrize(
    "text",
    [
        "x--==={}==",
        "x\n--==={}==x",
        "x\n--==={}==--x",
        "Content-Type: multipart/mixed; boundary={}\n\n",
    ],
)
def test_content_that_looks_like_a_boundary_counts(text):
    first, second = (fingerprints(*bare_lf(text.format(nth), nth))[0] for nth in (1, 2))
    assert first != second


def test_where_the_chunks_of_a_body_end_does_not_count():
    digests, tries = set(), count(1)
    for size in (1, 7, 4096, 5000, 1 << 20):
        body, _ = nested("x" * 4000, nth := next(tries))
        chunks = [body[at : at + size] for at in range(0, len(body), size)]
        digests.add(steady._digest_pieces(steady._pieces(chunks, b"b%d" % nth)))
    assert len(digests) == 1


def test_a_body_of_nothing_but_delimiters_counts_byte_for_byte():
    current, former = fingerprints(b"--a\n" * 50_000, {"Content-Type": "multipart/x; boundary=a"})
    assert current == former


@SHAPES
def test_an_approval_covers_a_retry_and_no_other_call(shape):
    gate = Gate(approve={}, summary="Upload")

    def covers(text, nth):
        body, headers = shape(text, nth)
        headers = headers | {"Content-Length": str(len(body))}
        return gate.terms("POST /x", body, headers).approval.covers

    assert covers("a", 1) == covers("a", 22) != covers("b", 1)
