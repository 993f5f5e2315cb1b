"""docs/monitoring.md, the alert rules and the dashboard agree with the code."""

import asyncio
import re

from ruamel.yaml import YAML

from tests.monitoring.declared import DECLARED
from tests.support.sidecar import ROOT
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    limits: {concurrency: 8}
    routes:
      item: {match: "GET /items/{id}", effect: read, resources: "{path.id}", cache: 1h}
      pay: {match: "POST /pay", effect: irreversible, resources: till}
"""
PAGE = (ROOT / "docs/monitoring.md").read_text()
RULES = (ROOT / "config/prometheus-alerts.yml").read_text()
METRICS = {name: (metric.kind, metric.labels) for name, metric in DECLARED.items()}


def rows(heading):
    """The cells of the table under a heading, but for its head."""
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]


def words(cell):
    return tuple(re.findall(r"`([^`]+)`", cell))


def listed(heading):
    return {word for row in rows(heading) for word in words(row[0])}


def test_every_metric_is_described_with_its_type_and_labels():
    assert {
        words(name)[0]: (kind.strip(), words(labels)) for name, kind, labels, _ in rows("Metrics")
    } == METRICS


def test_the_rules_and_the_dashboard_name_only_real_metrics():
    text = RULES + (ROOT / "config/grafana-dashboard.json").read_text()
    named = {name.removesuffix("_bucket") for name in re.findall(r"effectgate_\w+", text)}
    assert named == METRICS.keys() - {"effectgate_observed_total"}


def test_every_alert_has_advice_and_a_test():
    (group,) = YAML(typ="safe").load(RULES)["groups"]
    alerts = {rule["alert"] for rule in group["rules"]}
    assert set(re.findall(r"^### (Effectgate\w+)", PAGE, re.MULTILINE)) == alerts
    tests = (ROOT / "tests/monitoring/alerts_test.yml").read_text()
    assert set(re.findall(r"- alertname: (\w+)", tests)) == alerts


def test_every_event_of_the_log_is_described():
    source = "".join(path.read_text() for path in ROOT.glob("proxy/**/*.py"))
    events = re.findall(r'(?:\b_?log(?:_decision)?\(\s*|"event": )"(\w+)"', source)
    events += map(str.lower, re.findall(r"class _(\w+)Line\(Struct", source))
    assert listed("Other events") == set(events) - {"call"}


async def test_the_lines_of_a_plain_write_leave_out_what_it_lacks(gate):
    effect_id = (await gate.post("/pay", json=0)).headers["Effect-Id"]
    (call,) = await until(lambda: gate.logs("call", effect_id=effect_id))
    (settled,) = gate.logs("settled", effect_id=effect_id)
    shared = {"time", "event", "upstream", "route", "effect_id", "state"}
    own = {"method", "class", "outcome", "status", "duration_ms", "sequence"}
    assert (call.keys(), settled.keys()) == (shared | own, shared | {"caller"})


async def test_every_field_of_a_calls_line_is_described(gate, tool, uid):
    first, held = gate.post("/pay", json=1), await tool.hold()
    second = gate.post("/pay", json=2, group=uid, name="late")
    await gate.until_waiting(resource=1)
    await second.leave()
    (line,) = await until(lambda: gate.logs("call", group=uid))
    assert line.keys() == listed("The log")
    held.answer()
    await first


async def test_a_thousand_paths_keys_and_callers_add_no_series(gate, tool):
    async def series_after(numbers):
        for n in numbers:
            await asyncio.gather(
                *(gate.get(f"/{kind}/{n}", auth=f"t{n}") for kind in ("items", "a", "b", "c")),
                gate.put(f"/d/{n}", key=f"k{n}", group=f"g{n}"),
            )
        lines = (await gate.admin.get("/metrics")).body.decode().splitlines()
        # Steps that run in the background get their series when they first do.
        return {line.rpartition(" ")[0] for line in lines if "step=" not in line}

    before = await series_after([0])
    assert await series_after(range(1, 201)) == before
    assert len(set(tool.paths)) > 1000
