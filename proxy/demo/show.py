"""Plays every scene, and prints the two sides next to each other."""

import asyncio
import signal
from pathlib import Path

from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from proxy.demo.backlog import make_backlog
from proxy.demo.scenes import SCENES, Result
from proxy.demo.stage import CONTRACTS, Stage, open_stage
from proxy.process.startup import CannotServe

_WIDTH = 80
_COLOURS = {True: "green", False: "red"}


async def show(console: Console, *, stay: bool, contracts: Path = CONTRACTS) -> bool:
    """Whether every scene went right with the sidecar. A signal ends it early, and tidily."""
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancelling() or task.cancel()
        )

    console.print("\n[bold]An agent calls a careless shop, without effectgate and with it.[/]")
    console.print("Every result is read from the shop's own ledger.\n", style="dim")
    protected = False
    try:
        async with open_stage(contracts, office=stay) as stage:
            results = await asyncio.gather(*(stage.play(s, n) for n, s in enumerate(SCENES, 1)))
            protected = all(guarded.right for _, guarded in results)
            _print_results(console, results)
            console.print(f"The contracts: {contracts}", markup=False, soft_wrap=True)
            if stay:
                await _stay(console, stage)
            else:
                console.print("To try calls of your own, run the demo with [bold]--stay[/].\n")
    except asyncio.CancelledError:
        task.uncancel()
    return protected


def _print_results(console: Console, results: list[tuple[Result, Result]]) -> None:
    marks = "x+" if console.options.ascii_only else "✗✓"

    def side(label: str, result: Result) -> Text:
        marked = f"{marks[result.right]} {result.text}"
        return Text.assemble((label, "dim"), (marked, _COLOURS[result.right]))

    for scene, (direct, guarded) in zip(SCENES, results, strict=True):
        sides = Table.grid(Column(ratio=1), Column(ratio=1), expand=True)
        sides.add_row(side("without  ", direct), side("with  ", guarded))
        panel = Panel(
            Group(Text(scene.story), sides),
            title=Text(scene.title, style="bold not dim"),
            title_align="left",
            subtitle=Text(f"contract: {scene.cure}"),
            subtitle_align="right",
            border_style="dim",
            width=min(console.width, _WIDTH),
        )
        console.print(panel)

    def tally(side: tuple[Result, ...]) -> str:
        wrong = sum(not result.right for result in side)
        return f"[bold {_COLOURS[not wrong]}]{wrong} of {len(side)}[/]"

    without, with_it = map(tally, zip(*results, strict=True))
    console.print(f"\nWent wrong: {without} without effectgate, {with_it} with it.")


async def _stay(console: Console, stage: Stage) -> None:
    """Suggests commands, and then follows the sidecar's log."""
    charge = """/charges -H 'Content-Type: application/json' -d '{"order": "42", "amount": 30}'"""
    for purpose, command in {
        "Charge an order. Run it again, and the reply is a replay": f"-i {stage.proxy_url}{charge}",
        "Go round the sidecar, and the shop charges it again": f"-i {stage.shop_url}{charge}",
        "See what the shop really did": f"'{stage.shop_url}/ledger?subject=42'",
        "See what the sidecar counted": f"-s {stage.admin_url}/metrics | grep _total",
    }.items():
        console.print(f"\n# {purpose}", style="dim")
        console.print(f"curl {command}", style="cyan", markup=False, soft_wrap=True)
    await make_backlog(stage.proxy_url)
    console.print("\n# Open the console: a bad day at the office has filled its queue", style="dim")
    console.print(stage.console_url, style="cyan", markup=False, soft_wrap=True)
    # The scenes' own lines are dropped; the mark of the sidecar's exit is not.
    if None in [stage.log.get_nowait() for _ in range(stage.log.qsize())]:
        stage.log.put_nowait(None)
    console.print("\n[bold]Still running.[/] The sidecar's log follows; Ctrl-C stops everything.")
    while (line := await stage.log.get()) is not None:
        console.print(line, style="dim", markup=False, soft_wrap=True)
    raise CannotServe("the sidecar has exited")
