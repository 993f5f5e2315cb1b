"""The pages for approvals, budgets and pauses."""

import pytest
from playwright.async_api import expect

from tests.controls.people import asked, decide

pytestmark = pytest.mark.extended

CONFIG = """
budgets: {refunds: {limit: 100, per: 24h, by: "{body.customer}"}}
upstreams:
  shop:
    routes:
      refund:
        match: POST /refunds
        effect: irreversible
        summary: "{body.note}: refund {body.amount} to {body.customer}"
        approve: true
      credit: {match: POST /credits, effect: irreversible, spends: {refunds: "{body.amount}"}}
"""
MARKUP = "<img src=x onerror=alert(1)>"


async def fits(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [360, 1280])
async def test_a_request_is_read_and_approved(gate, tool, page, visit, uid, width):
    await page.set_viewport_size({"width": width, "height": 800})
    body = {"note": MARKUP + "\n" * 50 + "W" * 9000, "amount": 900, "customer": uid, "cvv": "737"}
    call = gate.post("/refunds", json=body)
    await visit(gate, "approvals?")
    await page.get_by_role("link", name=uid).click()

    title = page.locator(".pane h2")
    await expect(title).to_contain_text(MARKUP)
    await expect(title).to_contain_text(f"refund 900 to {uid}")
    await expect(title).to_be_in_viewport(ratio=1)
    assert await title.evaluate("node => node.scrollHeight <= node.clientHeight + 1")
    await expect(page.locator(".request")).to_contain_text('"cvv": "***"')
    assert await fits(page)
    assert tool.paths == []

    await page.get_by_label("Your name").fill("Ann")
    await page.get_by_role("radio", name="Approve").check()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".pane .facts")).to_contain_text("approved by Ann")
    assert ((await call).status, tool.paths) == (200, ["/refunds"])


async def test_a_note_cannot_reverse_the_summary(gate, page, visit, uid):
    call = gate.post("/refunds", json={"note": "\u05d0 1", "amount": 900, "customer": uid})
    await visit(gate, f"approvals?id={(await asked(gate, uid))['id']}")
    await expect(page.locator(".pane h2 bdi")).to_have_css("direction", "ltr")
    await decide(gate, uid, "deny")
    await call


async def test_a_denial_carries_its_note(gate, page, visit, uid):
    call = gate.post("/refunds", json={"customer": uid})
    await visit(gate, f"approvals?id={(await asked(gate, uid))['id']}")
    await page.get_by_role("radio", name="Deny").check()
    await page.get_by_role("textbox", name="Note").fill("Offer a voucher.")
    await page.get_by_role("button", name="Deny").click()
    assert "Offer a voucher." in (await call).json["detail"]


async def test_the_second_to_decide_is_told(gate, page, visit, uid):
    call = gate.post("/refunds", json={"customer": uid})
    await visit(gate, f"approvals?id={(await asked(gate, uid))['id']}")
    await page.get_by_role("radio", name="Approve").check()
    await page.get_by_role("button", name="Live").click()
    await decide(gate, uid, "deny", by="Bob")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("alert")).to_contain_text("already denied by Bob")
    assert (await call).code == "approval_denied"


async def test_a_repeated_approval_is_not_called_unrecorded(gate, tool, page, visit, uid):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    call = gate.post("/refunds", json={"customer": uid})
    await visit(gate, f"approvals?id={(await asked(gate, uid))['id']}")
    await page.get_by_label("Your name").fill("Ann")
    await page.get_by_role("radio", name="Approve").check()
    await page.get_by_role("button", name="Live").click()
    await page.route("**/approve", lose_the_answer, times=1)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".refusal")).to_contain_text("did not answer")
    assert ((await call).status, tool.paths) == (200, ["/refunds"])

    await page.get_by_role("button", name="Approve").click()
    told = page.get_by_role("alert").filter(has_text="already approved by Ann")
    await expect(told).to_be_visible()
    assert "not recorded" not in await told.inner_text()


async def test_a_budget_shows_what_is_left(gate, page, visit):
    await page.set_viewport_size({"width": 360, "height": 800})
    await gate.post("/credits", json={"amount": 99.9, "customer": MARKUP})
    await visit(gate, "budgets?id=pot_1")
    await expect(page.locator(".pane")).to_have_count(0)
    await expect(page.locator(".meter")).to_contain_text(f"{MARKUP} 0.1 left")
    assert await fits(page)


async def test_writes_are_paused_and_resumed(gate, page, visit):
    await page.set_viewport_size({"width": 360, "height": 800})
    await visit(gate, "pauses?")
    await page.get_by_label("Upstream", exact=True).fill("shop")
    await page.get_by_label("Reason").fill("An incident.")
    await page.get_by_role("button", name="Pause the writes of upstream shop").click()
    await expect(page.get_by_role("complementary")).to_contain_text("Writes are paused")
    assert "An incident." in (await gate.post("/other")).json["detail"]
    assert await fits(page)

    await page.get_by_role("button", name="Resume", exact=True).click()
    await expect(page.get_by_role("complementary")).to_have_count(0)
    assert (await gate.post("/other")).status == 200
