// The calls that wait for a person. One is opened beside the list, to be read and decided.

import { get, now, nullIfMissing, post } from "./api.js";
import { decisionForm, isSending } from "./decision-form.js";
import { h } from "./dom.js";
import { age, count, date } from "./format.js";
import { refresh } from "./live.js";
import { showMessage } from "./messages.js";
import { badge, callName, empty, facts, heading, name, pager, since } from "./parts.js";
import { linkHere } from "./place.js";
import { announce } from "./screen.js";

const CHOICES = [
  {
    action: "approve",
    label: "Approve",
    button: "Approve",
    hint: "This very request may be sent, once.",
  },
  { action: "deny", label: "Deny", button: "Deny", hint: "The agent is told, with your note." },
];
const TONES = { pending: "unknown", approved: "committed", denied: "failed" };

export const approvalsPage = {
  title: "Approvals",
  load: (place) => get("approvals", { cursor: place.cursor }),
  view: (place, page) => [
    heading("Approvals", "Calls that are not sent until a person agrees, oldest first."),
    page && (page.items.length || place.cursor ? list(place, page) : nothing()),
  ],
};

export const isApproval = (id) => id.startsWith("apr_");

const path = (id) => `approvals/${encodeURIComponent(id)}`;
const left = ({ expires_at }) =>
  h("time", { title: date(expires_at) }, `in ${age(Date.parse(expires_at) - now())}`);
// One Hebrew or Arabic letter at its start would otherwise reorder the whole of a summary.
const summaryOf = ({ summary }) => h("bdi", { dir: "ltr" }, summary);

/** Null if it has expired. */
export function loadApproval(id) {
  return get(path(id)).catch(nullIfMissing);
}

function nothing() {
  return empty("No call is waiting", "A route asks for approval with ", name("approve"), ".");
}

function list(place, { items, next, total }) {
  const row = (item) =>
    h(
      "tr",
      { key: item.id, "aria-current": item.id === place.id && "true" },
      h(
        "td.call",
        h(
          "a.row",
          { href: linkHere({ id: item.id }) },
          h("strong", summaryOf(item)),
          h("small", callName(item), " ", name(item.caller)),
        ),
      ),
      h("td.age", since(item.asked_at)),
    );
  return [
    h(
      "table.effects.approvals",
      h("thead", h("tr", h("th.call", "Call"), h("th.age", "Age"))),
      h("tbody", items.map(row)),
    ),
    pager(next, count(total, "request")),
  ];
}

/** `approval` is undefined while it loads. */
export function approvalPane(id, approval) {
  const title = approval ? summaryOf(approval) : "Request for approval";
  return h(
    "section.pane",
    { key: id, "aria-label": "Request for approval" },
    h(
      "header",
      h("h2", { tabindex: -1 }, title),
      h("a.button.close", { href: linkHere({ id: null }) }, "Close"),
    ),
    approval === null &&
      h("section", h("p", "This request has expired. A repeat of its call asks again.")),
    approval && [
      h("section", { key: "facts" }, about(approval)),
      approval.request && requestSection(approval.request),
      (approval.state === "pending" || isSending(id)) &&
        h(
          "section.decision",
          { key: "decision" },
          decisionForm(id, CHOICES, (decision) => decide(approval, decision), {
            noteIsFor: "the history, and for the agent if you deny",
          }),
        ),
    ],
  );
}

function about(approval) {
  const { state, by, note, tenant, caller } = approval;
  return facts([
    ["State", [badge(state, TONES[state]), by && [" by ", h("bdi", by)]]],
    ["Note", note && h("bdi", note)],
    ["Call", callName(approval)],
    ["Caller", name(caller)],
    ["Tenant", tenant && name(tenant)],
    ["Asked", [since(approval.asked_at), " ago", approval.asks_user && ", of the agent's user too"]],
    ["Expires", left(approval)],
  ]);
}

async function decide(approval, { choice, note, by }) {
  const body = JSON.stringify({ note, by });
  const answer = await post(`${path(approval.id)}/${choice.action}`, body).catch((error) => error);
  if (answer.code === "already_decided" || answer.code === "not_found") {
    // The decision that stands may be this operator's own, whose answer was lost.
    const content = () => [h("strong", "This request is no longer waiting. "), answer.message];
    showMessage(approval.id, { tone: "unknown", content });
  } else if (answer instanceof Error) {
    return { detail: `${answer.message} If your decision was recorded, this page will show it.` };
  } else {
    announce(`The request is ${answer.state}.`);
  }
  await refresh();
}

function requestSection({ method, path, tool, query, body, headers, other_headers }) {
  const part = (label, text) => text && [h("h4", label), h("pre", { tabindex: 0 }, text)];
  const lines = (pairs) => pairs?.map(([field, text]) => spelledOut(`${field}: ${text}`)).join("\n");
  return h(
    "section.request",
    { key: "request" },
    h("h3", "The request, with its secrets masked"),
    h("pre", { key: "call" }, spelledOut(tool ?? `${method} ${path}`)),
    part("Query", lines(query)),
    part("Body", body),
    part("Headers", lines(headers)),
    h(
      "details",
      h("summary", "Other headers, which an approval does not cover"),
      h("pre", lines(other_headers)),
    ),
  );
}

/** A character that is invisible, or that reorders the text around it, is shown by its number. */
function spelledOut(text) {
  return text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);
}
