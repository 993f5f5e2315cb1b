// One effect, beside whichever page is showing: what it is, what it blocks, and what to do.

import { effectPath, get, now, nullIfMissing } from "./api.js";
import { untick } from "./bulk.js";
import { decideOne, decidedText, wasOvertaken } from "./deciding.js";
import { decisionForm, draftNote, isSending } from "./decision-form.js";
import { h } from "./dom.js";
import { linkToList } from "./filters.js";
import { exchange, heldUp, undoingNotice } from "./follow-up.js";
import { age, clock, count, date, duration, spoken } from "./format.js";
import { refresh } from "./live.js";
import {
  badge,
  callName,
  effectLink,
  empty,
  facts,
  groupLink,
  name,
  since,
  standing,
  title,
} from "./parts.js";
import { here, linkHere } from "./place.js";
import { focusOn } from "./screen.js";
import { WAITS, choicesFor, troubleOf } from "./words.js";

/** A compensation or confirmation comes with its `original` effect, which says what it is about. */
export async function loadEffect(id) {
  const read = (one) => get(effectPath(one)).catch(nullIfMissing);
  const effect = await read(id);
  return effect?.serves ? { ...effect, original: await read(effect.serves) } : effect;
}

/** `effect` is undefined until it has loaded, and null if there is none. */
export function effectPane(id, effect) {
  const heading = effect?.summary ? title(effect) : effect ? callName(effect) : "Effect";
  const close = h(
    "a.button.close",
    { href: linkHere({ id: null }), title: "Close (Esc)" },
    "Close",
  );
  return h(
    "section.pane",
    { key: id, "aria-label": "Effect" },
    h("header", h("h2", { tabindex: -1 }, heading), close),
    effect === null &&
      empty("No effect has this id", "A settled effect is forgotten after its route's retain."),
    effect && [
      situation(effect),
      identity(effect),
      exchange(effect),
      providers(effect),
      blocks(effect),
      heldUp(effect),
      decision(effect),
      history(effect),
    ],
  );
}

function situation(effect) {
  const trouble = troubleOf(effect);
  const waits = effect.state === "waiting" && WAITS[effect.waiting_for ?? "outbox"];
  return h(
    "div.situation",
    h(
      "p",
      standing(effect),
      effect.attention && !effect.serves && badge(effect.state),
      h("span.quiet", "for ", since(effect.since), waits && `, ${waits}`),
    ),
    trouble &&
      h(
        "p.advice",
        trouble.advice,
        effect.state === "unknown" && effect.probed && " A probe is asking the tool too.",
      ),
    undoingNotice(effect),
    effect.live && effect.state === "unknown" && h("p.notice.unknown", liveness(effect)),
  );
}

function liveness({ attempts }) {
  const leftMs = Math.max(...attempts.map(({ live_until }) => Date.parse(live_until) || 0)) - now();
  const until = leftMs > 0 ? `for another ${age(leftMs)}` : "and its connection is open";
  return [h("strong", "Still live. "), `The tool may be working on it, ${until}.`];
}

function identity(effect) {
  const list = (values) =>
    values.length > 0 &&
    h(
      "ul.plain",
      values.map((value) => h("li", value)),
    );
  const { reversal, witness, original } = effect;
  const subject = original ?? effect;
  const others = (field) =>
    h(
      "a",
      { href: linkToList(effect.attention ? "queue" : effect.state, { [field]: effect[field] }) },
      name(effect[field]),
    );
  const last = effect.attempts.at(-1);
  return facts([
    ["Call", effect.summary && callName(effect)],
    ["For", original && effectLink(original.id, title(original))],
    ["Key", effect.key && name(effect.key)],
    ["Tool's key", effect.tool_key !== effect.key && effect.tool_key && name(effect.tool_key)],
    ["Effect id", name(effect.id)],
    ["Tenant", effect.tenant && others("tenant")],
    ["Caller", effect.caller && others("caller")],
    ["Class", effect.effect],
    ["Last sent", last && [date(last.sent_at), h("span.quiet", ` · ${replyTo(last)}`)]],
    [
      "Group",
      list(
        subject.groups.map((member) => [
          groupLink(subject.id, member.group),
          " as ",
          name(member.name),
        ]),
      ),
    ],
    [effect.holds_resources ? "Holds" : "Resources", list(effect.resources.map(name))],
    ["Provides", list(effect.provides.map(name))],
    ["Needs", list(effect.needs.map((need) => name(need.name)))],
    [
      "Waits for",
      list(
        (effect.blocked_by ?? []).map((one) =>
          /^(eff|apr)_[0-9a-f]{31}$/.test(one) ? effectLink(one) : name(one),
        ),
      ),
    ],
    ["Follow-up", effect.follow_up && effectLink(effect.follow_up)],
    ["Replaces", effect.succeeds && effectLink(effect.succeeds)],
    ["Witness", witness && [name(witness.value), " on ", name(witness.clock)]],
    [
      "Came before",
      reversal && [
        effectLink(reversal.earlier),
        reversal.earlier_witness && [" at ", name(reversal.earlier_witness.value)],
      ],
    ],
  ]);
}

/** The effects that can open the barriers at which this one waits. */
function providers(effect) {
  if (effect.waiting_for !== "barrier") return null;
  const line = (provider) =>
    h(
      "li",
      { key: provider.id },
      effectLink(provider.id, title(provider)),
      " ",
      standing(provider),
      h(
        "small",
        "Provides ",
        name(provider.milestone),
        provider.refuses_if_failed && ". If it fails, this call is refused",
      ),
    );
  return h(
    "section.providers",
    h("h3", "Waits at a barrier"),
    effect.providers.length
      ? h("ul.plain", effect.providers.map(line))
      : h("p.quiet", "No call that provides what it needs has arrived yet."),
  );
}

function blocks(effect) {
  const line = (waiter) =>
    h(
      "li",
      { key: waiter.id },
      effectLink(waiter.id, waiter.summary || waiter.key ? title(waiter) : callName(waiter)),
      h("span.quiet", ` waits ${WAITS[waiter.waiting_for] ?? ""}`),
      waiter.refused_if_failed && h("span.quiet", ", and is refused if this fails"),
    );
  return (
    effect.blocks.length > 0 &&
    h(
      "section.blocked",
      h("h3", `Blocks ${count(effect.blocks.length, "call")}`),
      h("ul.plain", effect.blocks.map(line)),
    )
  );
}

function decision(effect) {
  const choices = choicesFor(effect);
  // While a decision is on its way, the change on the screen may be its own doing.
  const isUnsent = draftNote(effect.id)?.trim() && !isSending(effect.id);
  if (!choices.length && !isUnsent) return null;
  return h(
    "section.decision",
    !choices.length &&
      h(
        "p.notice",
        `This effect became ${effect.state} while you were writing. Your note was not sent. `,
        effect.decided && decidedText(effect.decided),
      ),
    decisionForm(effect.id, choices, (decided) => decide(effect, decided), {
      withBody: effect.state === "unknown",
      sequence: effect.latest_sequence,
      isLive: effect.live,
      attention: effect.attention,
    }),
  );
}

async function decide(effect, { choice: { action, fields }, note, by, body, force }) {
  const decision = { ...fields, note, by, sequence: effect.latest_sequence };
  if (action === "resolve")
    Object.assign(decision, { force, only_unknown: effect.state === "unknown" });
  const row = await decideOne(effect, action, decision, body);
  if (row.error && !wasOvertaken(row)) return row.error;
  untick(effect.id);
  await refresh();
  if (here().id === effect.id) focusOn(".pane h2");
}

function history(effect) {
  const event = ({ state, at, cause, note, by }) =>
    h(
      "li",
      { class: state },
      h("time", { datetime: at, title: date(at) }, clock(at)),
      h(
        "span",
        h("strong", state),
        cause && h("span.quiet", ` · ${spoken(cause)}`),
        by && h("span.quiet", " · ", h("bdi", by)),
        note && h("q", { dir: "auto" }, note),
      ),
    );
  const attempt = ({ sequence, state, status, sent_at, ended_at }) => {
    const took = ended_at ? ` after ${duration(Date.parse(ended_at) - Date.parse(sent_at))}` : "";
    const reply = replyTo({ status, ended_at }) + took;
    const text = h(
      "span",
      h("strong", state),
      h("span.quiet", ` · ${reply}`),
      h("small", `sequence ${sequence}`),
    );
    return h(
      "li",
      { class: state },
      h("time", { datetime: sent_at, title: date(sent_at) }, clock(sent_at)),
      text,
    );
  };
  return [
    h(
      "section.history",
      h("h3", "History ", h("span.quiet", `from ${date(effect.history[0].at)}`)),
      h("ol.events", effect.history.map(event)),
    ),
    effect.attempts.length > 0 &&
      h("section.attempts", h("h3", "Attempts"), h("ol.events", effect.attempts.map(attempt))),
  ];
}

function replyTo({ status, ended_at }) {
  return status ? `status ${status}` : `no reply${ended_at ? "" : " yet"}`;
}
