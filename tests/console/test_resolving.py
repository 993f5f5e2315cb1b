"""An operator empties the queue. What the console did is judged by the store and by the tool."""

import pytest
from playwright.async_api import expect

from tests.console.operating import button, pause, row

pytestmark = pytest.mark.extended

CONFIG = """
upstreams:
  shop:
    routes:
      charge:
        match: POST /charges
        effect: irreversible
        key: "{body}"
        provides: "paid:{body}"
        settle: 0
      email: {match: POST /emails, effect: irreversible, requires: "paid:{body}", outbox: true}
      refund: {match: POST /refunds, effect: irreversible, key: "{body}", settle: 1h}
      slow: {match: POST /slow, effect: irreversible, key: "{body}", timeout: 100ms}
"""


@pytest.fixture
async def lose(gate, tool):
    """Makes an unknown effect. The queue is empty again when the test ends."""
    lost = []

    async def lose(key, path="/charges"):
        tool.drop()
        lost.append((await gate.post(path, json=key)).id)
        return lost[-1]

    yield lose
    await gate.admin.post("/api/effects/resolve", json={"ids": lost, "state": "committed"})


async def last_event(gate, effect_id):
    event = (await gate.effect(effect_id))["history"][-1]
    return event["state"], event.get("cause"), event.get("note")


async def test_an_unknown_is_resolved_by_keyboard_alone(gate, tool, page, visit, lose, uid):
    await lose(f"other-{uid}")
    lost = await lose(uid)
    email = await gate.post("/emails", json=uid, prefer="respond-async")
    await visit(gate)
    await expect(page.locator(f"tr[data-key={lost}]")).to_contain_text("1 call")

    for key in ("j", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator(".pane")).to_contain_text("shop / email waits at a barrier")
    for key in ("r", "Space", "Tab"):
        await page.keyboard.press(key)
    await page.keyboard.type("seen 1/2, j.x?")
    for key in ("Tab", "Enter", "Tab"):
        await page.keyboard.press(key)
    await page.keyboard.type('{"id": 12345678901234567891}')
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)

    await expect(page.get_by_role("status")).to_have_text("Resolved as committed.")
    assert await last_event(gate, lost) == ("committed", "operator", "seen 1/2, j.x?")
    assert (await gate.post("/charges", json=uid)).json == {"id": 12345678901234567891}
    await gate.until_state(email.id, "committed")
    assert tool.paths == ["/charges", "/charges", "/emails"]
    await page.keyboard.press("Escape")
    await expect(page.locator(".pane")).to_have_count(0)
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_failing_a_live_effect_takes_a_second_step(gate, page, visit, lose, uid):
    live = await lose(uid, "/refunds")
    await visit(gate, f"queue?id={live}")
    await expect(page.locator(".pane")).to_contain_text("Still live")
    await page.get_by_label("It happened").check()
    await page.get_by_text("Give retries a reply").click()
    await page.get_by_label("JSON body").fill("{id: 7}")
    await button(page, "Resolve as committed").click()
    await expect(page.get_by_role("alert")).to_contain_text("not JSON")

    await page.get_by_label("It did not happen").check()
    for _ in range(2):
        async with page.expect_response("**/resolve"):
            await button(page, "Resolve as failed").click()
        await expect(page.get_by_role("alert")).to_contain_text("could do it twice")
    assert (await gate.effect(live))["state"] == "unknown"

    await page.get_by_label("I know that the tool has stopped").check()
    await button(page, "Force").click()
    await expect(page.get_by_role("status")).to_have_text("Resolved as failed.")
    assert await last_event(gate, live) == ("failed", "operator, forced", None)


async def test_a_bulk_resolution_forces_only_what_was_refused(gate, page, visit, lose, uid):
    quiet, spared = await lose(f"quiet-{uid}"), await lose(f"spared-{uid}")
    live = await lose(f"live-{uid}", "/refunds")
    await visit(gate)
    await page.get_by_label("Select every unknown").check()
    await row(page, "spared").get_by_role("checkbox").uncheck()
    await button(page, "Resolve…").click()
    await page.get_by_label("It did not happen").check()
    await page.get_by_label("Note").fill("outage")
    await button(page, "Resolve as failed").click()
    await expect(page.get_by_role("alert")).to_contain_text(
        "1 effect resolved as failed. 1 refused"
    )
    await expect(page.locator(".ticked li")).to_have_text([f"shop / refund live-{uid}Still live"])

    # Consent does not outlast the dialog, though the note does.
    await page.get_by_label("I know that").check()
    await button(page, "Cancel").click()
    await button(page, "Resolve…").click()
    await page.get_by_label("It did not happen").check()
    await button(page, "Resolve as failed").click()
    await page.get_by_label("I know that").check()
    assert (await gate.effect(live))["state"] == "unknown"
    await button(page, "Force").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    assert await last_event(gate, quiet) == ("failed", "operator", "outage")
    assert await last_event(gate, live) == ("failed", "operator, forced", "outage")
    assert (await gate.effect(spared))["state"] == "unknown"


async def test_a_refresh_disturbs_nothing(gate, page, visit, lose, uid):
    earlier, ticked = await lose(f"earlier-{uid}"), await lose(f"ticked-{uid}")
    opened = await lose(f"opened-{uid}")
    await visit(gate, f"queue?id={opened}")
    await row(page, "ticked").get_by_role("checkbox").check()
    note = page.get_by_label("Note")
    await note.fill("asked the bank")
    await page.keyboard.press("Control+Shift+ArrowLeft")

    decision = {"ids": [earlier, ticked, opened], "state": "committed"}
    await gate.admin.post("/api/effects/resolve", json=decision)
    await lose(f"new-{uid}")
    await expect(row(page, "new-")).to_be_visible()
    await expect(page.locator(".pane")).to_contain_text("became committed while you were writing")
    await expect(page.locator("tbody tr")).to_have_count(2)
    await expect(row(page, "ticked")).to_contain_text("Has left this list")
    await expect(row(page, "ticked").get_by_role("checkbox")).to_be_checked()
    await page.keyboard.type("shop")
    await expect(note).to_have_value("asked the shop")

    await row(page, "new-").get_by_role("link").focus()
    await page.locator(".pane dd", has_text=opened).select_text()
    await lose(f"newer-{uid}")
    await expect(row(page, "newer-")).to_be_visible()
    assert (await page.evaluate("getSelection().toString()")).strip() == opened


async def test_a_decision_counts_only_for_the_attempt_that_was_seen(gate, page, visit, lose, uid):
    async def lose_again():
        await gate.admin.post(f"/api/effects/{lost}/resolve", json={"state": "failed"})
        assert await lose(uid) == lost

    lost = await lose(uid)
    await visit(gate, f"queue?id={lost}")
    await row(page, uid).get_by_role("checkbox").check()
    await page.get_by_label("It did not happen").check()
    await lose_again()
    await expect(page.get_by_role("alert")).to_contain_text("has been sent again")
    await expect(page.get_by_label("It did not happen")).not_to_be_checked()

    await page.get_by_label("It did not happen").check()
    await pause(page)
    await lose_again()
    await button(page, "Resolve as failed").click()
    await expect(page.locator(".refusal")).to_contain_text("not this effect's latest")

    await button(page, "Resolve…").click()
    dialog = page.get_by_role("dialog")
    await dialog.get_by_label("It did not happen").check()
    await button(dialog, "Resolve as failed").click()
    await expect(dialog).to_contain_text("Sent again since you selected it")
    assert (await gate.effect(lost))["state"] == "unknown"


async def test_a_call_with_no_route_goes_by_its_path(gate, page, visit, lose, uid):
    lost = await lose(uid, "/parcels/7" + "/international_shipments" * 5)
    await page.set_viewport_size({"width": 360, "height": 700})
    await visit(gate)
    await row(page, "shop / POST /parcels/7").get_by_role("link").click()
    await expect(page.locator(".pane h2")).to_contain_text("POST /parcels/7")
    await expect(page.locator(".pane")).to_contain_text(lost)
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_a_request_that_was_not_delivered_is_done_by_hand(gate, tool, page, visit, uid):
    await gate.post("/charges", json=uid)
    tool.answer(400)
    email = await gate.post("/emails", json=uid, key=uid, prefer="respond-async")
    await visit(gate)
    await expect(row(page, uid)).to_contain_text("Not delivered")
    await row(page, uid).get_by_role("link").click()
    await expect(page.locator(".pane")).to_contain_text("status 400")
    await page.get_by_label("I have done it by hand").check()
    await button(page, "Resolve as committed").click()
    await expect(page.get_by_role("status")).to_have_text("Resolved as committed.")
    assert await last_event(gate, email.id) == ("committed", "operator", None)


async def test_a_choice_about_an_unknown_effect_does_not_overrule_its_late_reply(
    gate, tool, page, visit, uid
):
    held = tool.hold()
    slow = (await gate.post("/slow", json=uid)).id
    await visit(gate, f"queue?id={slow}")
    await page.get_by_label("It did not happen").check()
    await gate.admin.post(f"/api/effects/{slow}/resolve", json={"state": "failed", "force": True})
    (await held).answer()
    await expect(page.locator(".pane")).to_contain_text("The tool answered late")

    await page.locator(".pane form").evaluate("(form) => form.requestSubmit()")
    await expect(button(page, "Sending")).to_have_count(0)
    await gate.post("/slow", json=uid)
    assert tool.paths == ["/slow"]
    await gate.admin.post(f"/api/effects/{slow}/acknowledge")
