"""`effectgate effects resolve`, `acknowledge` and `retry`: what a person decides."""

from collections.abc import Callable
from secrets import token_hex
from time import monotonic, sleep
from typing import Annotated, Any

import typer
from typer import Argument, Option

from proxy.cli.admin_client import AdminClient, AdminOptions, AdminSilent, Refused
from proxy.cli.common import fail
from proxy.cli.filters import Filters
from proxy.cli.matching import All, Count, check_choice, confirmed_items
from proxy.cli.option_groups import with_option_groups
from proxy.cli.terminal import AsJson, print_json, print_table, printable

PAGE = 1000  # the most that the API resolves in one request
PATIENCE_S = 30  # for the true result of a decision whose answer was lost
PAUSE_S = 1

Row = dict[str, Any]

Note = Annotated[
    str | None,
    Option(
        "--note",
        "-m",
        metavar="TEXT",
        help="Why. An effect's history keeps it; a group's is logged.",
    ),
]
By = Annotated[
    str | None, Option("--by", metavar="NAME", help="Who decides, for the history and the log.")
]


@with_option_groups
def resolve(
    words: Annotated[list[str], Argument(metavar="ID... committed|failed")],
    note: Note = None,
    by: By = None,
    body: Annotated[
        str | None, Option(metavar="JSON", help="What a repeat of one committed effect is to get.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Say `failed` although the tool may still be at work.")
    ] = False,
    sequences: Annotated[
        list[int] | None,
        Option(
            "--sequence",
            metavar="N",
            help="The `latest sequence` that `show` gave, once for each id. An effect that has "
            "been sent again since then is left as it is.",
        ),
    ] = None,
    everything: All = False,
    count: Count = None,
    *,
    filters: Filters,
    as_json: AsJson = False,
    admin: AdminOptions,
) -> None:
    """Say what became of effects. After `failed`, a repeat of the call is sent to the tool."""
    from policy.bodies import jsontext

    *ids, state = _split(words)
    if not (ids or everything) or state not in ("committed", "failed"):
        fail("give one or more ids, or --all, and then `committed` or `failed`")
    wanted = filters.as_query()
    check_choice(ids, everything, wanted, count)
    if body is not None and len(ids) != 1:
        fail("--body is one effect's reply: resolve them one at a time")
    if sequences and len(sequences) != len(ids):
        fail("give --sequence once for each id, in their order")
    seen = dict(zip(ids, sequences or (), strict=False))
    decision = _decision(note, by) | {"state": state, "force": force}
    try:
        reply = None if body is None else jsontext.loads(body)
    except jsontext.JsonError as error:
        fail(f"--body {error}")

    client = AdminClient(admin)
    if everything:
        query = wanted | {"state": "unknown"}
        items = confirmed_items(client, query, count, f"Resolve them all as {state}?")
        # An effect that is sent again or settles while the person thinks is left as it is.
        seen = {item["id"]: item["latest_sequence"] for item in items}
        ids, decision = list(seen), decision | {"only_unknown": True}
    elif state == "failed" and not seen:
        # A request that is repeated or held up must not fall on an attempt that is made meanwhile.
        found = {id_: client.find("effects", id_) for id_ in ids}
        seen = {id_: effect["latest_sequence"] for id_, effect in found.items() if effect}
    if reply is not None:
        decision |= {"body": reply, "sequence": seen.get(ids[0])}
        return _decide(ids, _each(client, "resolve", decision), as_json)

    def resolve_many(some: list[str]) -> list[Row]:
        rows = []
        for start in range(0, len(some), PAGE):
            page = some[start : start + PAGE]
            named = {id_: seen[id_] for id_ in page if id_ in seen}
            request = jsontext.dumps(decision | {"ids": page, "sequence": named})
            try:
                rows += client.post("effects", "resolve", body=request)["items"]
            except AdminSilent:
                rows += map(_unanswered, page)
            except Refused as refusal:
                fail(refusal)
        return rows

    return _decide(ids, resolve_many, as_json)


@with_option_groups
def acknowledge(
    words: Annotated[list[str] | None, Argument(metavar="ID...")] = None,
    note: Note = None,
    by: By = None,
    rest: Annotated[
        str | None,
        Option(
            "--rest",
            metavar="undo|keep",
            help="For a failed compensation: whether the members that wait behind it are undone.",
        ),
    ] = None,
    everything: All = False,
    count: Count = None,
    *,
    filters: Filters,
    as_json: AsJson = False,
    admin: AdminOptions,
) -> None:
    """Take effects and groups that need attention off the queue as they are."""
    ids = _split(words or [])
    wanted = filters.as_query()
    check_choice(ids, everything, wanted, count)
    client = AdminClient(admin)
    if everything:
        query = wanted | {"state": "attention"}
        ids = [
            item["id"] for item in confirmed_items(client, query, count, "Acknowledge them all?")
        ]
    decision = _decision(note, by) | {"rest": rest}
    _decide(ids, _each(client, "acknowledge", decision), as_json)


@with_option_groups
def retry(
    ids: Annotated[list[str], Argument(metavar="ID...")],
    note: Note = None,
    by: By = None,
    as_json: AsJson = False,
    *,
    admin: AdminOptions,
) -> None:
    """Send failed compensations and confirmations again."""
    client = AdminClient(admin)
    _decide(_split(ids), _each(client, "retry", _decision(note, by)), as_json)


def _split(words: list[str]) -> list[str]:
    """A quoted `"$(...)"` gives many ids as one word. A blank word is kept, to be refused."""
    return [part for word in words for part in word.lower().replace(",", " ").split() or [""]]


def _decision(note: str | None, by: str | None) -> dict[str, Any]:
    return {"note": note, "by": by, "decision_id": token_hex(8)}


def _each(
    client: AdminClient, action: str, decision: dict[str, Any]
) -> Callable[[list[str]], list[Row]]:
    """Sends a request for each entry, and gives rows like those of a bulk resolution."""
    from policy.bodies import jsontext

    def send(entry: str) -> Row:
        try:
            answer = client.post("effects", entry, action, body=jsontext.dumps(decision))
        except AdminSilent:
            return _unanswered(entry)
        except Refused as refusal:
            error = refusal.document
            return {"id": entry, "result": error.get("result", "refused"), "error": error}
        names = ["id", "result", "state", "attention"]
        names += ["decided"] if answer["result"] == "unchanged" else []
        return {name: answer[name] for name in names if name in answer}

    return lambda entries: list(map(send, entries))


def _unanswered(entry: str) -> Row:
    return {"id": entry, "result": "unknown", "error": {"code": "unreachable"}}


def _decide(ids: list[str], send: Callable[[list[str]], list[Row]], as_json: bool) -> None:
    """Repeats a decision whose answer was lost. Its id keeps it from being applied twice."""
    rows = {row["id"]: row for row in send(list(dict.fromkeys(ids)))}

    def unknown() -> list[str]:
        return [entry for entry, row in rows.items() if row["result"] == "unknown"]

    if unknown():
        _say(f"no answer came, so this may have been recorded. Asking again for {PATIENCE_S} s")
    deadline = monotonic() + PATIENCE_S
    while unknown() and monotonic() < deadline:
        sleep(PAUSE_S)
        # A repeat that did not reach the store says nothing about the first request.
        heard = (
            r for r in send(unknown()) if r.get("error", {}).get("code") != "store_unavailable"
        )
        rows |= {row["id"]: row for row in heard}

    if as_json:
        print_json({"items": list(rows.values())})
    else:
        _print(list(rows.values()))
    if any("error" in row for row in rows.values()):
        raise typer.Exit(1)


def _print(rows: list[Row]) -> None:
    done = (row for row in rows if "error" not in row)
    print_table(("id", "result", "state"), ((r["id"], r["result"], r.get("state")) for r in done))
    for row in rows:
        if remark := _remark(row):
            _say(f"{row['id']}: {remark}")


def _remark(row: Row) -> str:
    if row["result"] == "unknown":
        return "This may have been recorded. `effects show` has its history."
    error = row.get("error", {})
    sentences = [error["detail"]] if error else []
    if decided := row.get("decided") or error.get("decided"):
        note = f": {decided['note']!r}" if "note" in decided else ""
        sentences.append(f"{decided['text']} at {decided['at']}{note}.")
        sentences.append("No note or reply of yours was kept.")
    if row.get("attention") == "holds_up_undoing":
        sentences.append(
            "It stays in the queue, since the undoing of other members waits for it. "
            "Acknowledge it with --rest undo or --rest keep."
        )
    return " ".join(sentences)


def _say(text: str) -> None:
    typer.echo(f"effectgate: {printable(text)}", err=True)
