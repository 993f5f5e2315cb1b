"""`effectgate observed`."""

import typer

from proxy.cli.admin_client import AdminClient, AdminOptions
from proxy.cli.common import fail
from proxy.cli.option_groups import with_option_groups
from proxy.cli.terminal import AsJson, print_json, print_table

_WOULD_HAVE = {
    "replay": "replayed",
    "refuse": "refused",
    "hold": "held",
    "time_out": "timed out",
    "unjudged": "not judged",
}


@with_option_groups
def observed(as_json: AsJson = False, *, admin: AdminOptions) -> None:
    """Report what a sidecar in observe mode would have held, replayed or refused."""
    report = AdminClient(admin).get("observed")
    if report["mode"] != "observe":
        fail("this sidecar enforces its contracts: only one with `mode: observe` has a report")
    if as_json:
        return print_json(report)
    items = report["items"]
    rows = (
        (f"{i['upstream']}/{i['route']}", _WOULD_HAVE[i["would"]], i["reason"], f"{i['calls']:,}")
        for i in items
        if i["would"] != "send"
    )
    print_table(("route", "would have been", "why", "calls"), rows)
    total = sum(item["calls"] for item in items)
    alike = sum(item["calls"] for item in items if item["would"] == "send")
    typer.echo(f"Calls forwarded: {total:,}. Enforcing would have changed nothing for {alike:,}.")
    return None
