// The form in which an operator decides. Nothing is chosen for them, and forcing is a second step.

import { decidedText } from "./deciding.js";
import { h } from "./dom.js";
import { prose } from "./parts.js";
import { draw, focusOn } from "./screen.js";

const MAX_NOTE_CHARACTERS = 1000;
const MAX_NAME_CHARACTERS = 100;
const NAME = "effectgate.name";

// By subject. A draft outlasts refreshes, other pages and signing in again.
const drafts = new Map();

export function draftNote(subject) {
  return drafts.get(subject)?.note;
}

export function isSending(subject) {
  return Boolean(drafts.get(subject)?.isSending);
}

export function discardDraft(subject, { keepNote = false } = {}) {
  drafts.set(subject, { note: (keepNote && draftNote(subject)) || "", body: "" });
}

/**
 * `decide({choice, note, by, body, force})` gives the API's problem if it is refused.
 * With no choices there is nothing left to decide, and the form only keeps the note.
 * `sequence` is that of the attempt that is showing, and `isLive` whether the tool may be at work.
 * `attention` is why the subject is in the queue, since two reasons may offer the same choices.
 */
export function decisionForm(subject, choices, decide, options = {}) {
  const { cancel, withBody, sequence, isLive, attention, noteIsFor = "the history" } = options;
  if (!drafts.has(subject)) discardDraft(subject);
  const draft = drafts.get(subject);
  const isSentAgain = (draft.sequence ?? sequence) !== sequence;
  draft.sequence = sequence;
  draft.wasSentAgain ||= isSentAgain;
  // A choice, or consent to force it, holds only for the question that it answered.
  const question = [attention, ...choices.map(({ label }) => label)].join();
  if (draft.question !== question || isSentAgain)
    Object.assign(draft, { question, label: null, force: false, refusal: null });
  if (draft.refusal?.code === "still_live" && !isLive && !draft.refusal.record_lost)
    Object.assign(draft, { force: false, refusal: null });
  const choice = choices.find(({ label }) => label === draft.label);
  const mustForce = draft.refusal?.code === "still_live";
  const takesBody = withBody && choice?.fields?.state === "committed";
  const isReady = choice && !draft.isSending;
  const edit = (changes) => {
    Object.assign(draft, changes);
    draw();
  };

  async function onsubmit(event) {
    event.preventDefault();
    if (!isReady) return;
    const force = Boolean(mustForce && draft.force);
    const body = takesBody ? draft.body.trim() : "";
    const by = operatorName();
    edit({ isSending: true });
    const refusal =
      faultIn(body) ?? (await decide({ choice, note: draft.note.trim(), by, body, force }));
    if (refusal) {
      edit({ refusal, force: false, isSending: false });
      focusOn(`form[data-key="${CSS.escape(subject)}"] .refusal`);
    } else {
      discardDraft(subject);
      draw();
    }
  }

  const option = ({ label, hint }) => {
    const onchange = () => edit({ label, refusal: null, force: false });
    const input = h("input", {
      type: "radio",
      name: "action",
      checked: label === draft.label,
      onchange,
    });
    return h(
      "label.choice",
      { key: label },
      input,
      h("span", h("strong", label), h("small", hint)),
    );
  };
  const text = (field, attributes) =>
    h("textarea", {
      rows: 2,
      value: draft[field],
      oninput: ({ target }) => edit({ [field]: target.value }),
      ...attributes,
    });

  return h(
    "form.decide",
    { key: subject, onsubmit },
    choices.length > 0 &&
      draft.wasSentAgain &&
      h(
        "p.notice.unknown",
        { role: "alert" },
        "This effect has been sent again since you opened it. Look into its latest attempt.",
      ),
    choices.length > 0 && [
      nameField(),
      h("fieldset", h("legend", "Your decision"), choices.map(option)),
    ],
    choice?.warning && h("p.warning.notice.alarm", { role: "alert" }, choice.warning),
    h(
      "label.field",
      { key: "note" },
      h("span", "Note ", h("span.quiet", `for ${noteIsFor}`)),
      text("note", {
        maxlength: MAX_NOTE_CHARACTERS,
        placeholder: "What you checked",
      }),
    ),
    takesBody &&
      h(
        "details",
        h("summary", "Give retries a reply"),
        h(
          "label.field",
          h("span.quiet", "The JSON body that the tool would have sent"),
          text("body", { spellcheck: "false", class: "name" }),
        ),
      ),
    draft.refusal && refusalNotice(draft, mustForce, edit),
    h(
      "div.actions",
      cancel && h("button", { type: "button", key: "cancel", onclick: cancel }, "Cancel"),
      choices.length > 0 &&
        h(
          "button",
          {
            key: "submit",
            class: draft.force ? "danger" : "primary",
            "aria-disabled": !isReady && "true",
          },
          buttonText(draft, choice),
        ),
    ),
  );
}

function buttonText(draft, choice) {
  if (draft.isSending) return "Sending…";
  return draft.force ? "Force: resolve as failed" : (choice?.button ?? "Choose first");
}

export function operatorName() {
  return sessionStorage.getItem(NAME)?.trim();
}

/** The name is kept for the tab, so that it is typed once. */
export function nameField() {
  const input = h("input", {
    maxlength: MAX_NAME_CHARACTERS,
    autocomplete: "name",
    placeholder: "Optional",
    value: sessionStorage.getItem(NAME) ?? "",
    oninput: ({ target }) => sessionStorage.setItem(NAME, target.value),
  });
  return h("label.field.inline", { key: "by" }, "Your name", input);
}

function refusalNotice({ refusal, force }, mustForce, edit) {
  const consent = h("input", {
    type: "checkbox",
    checked: force,
    onchange: ({ target }) => edit({ force: target.checked }),
  });
  return h(
    "div.refusal.notice.alarm",
    { role: "alert", tabindex: -1 },
    h("p", prose(refusal.detail)),
    refusal.decided && h("p", decidedText(refusal.decided)),
    mustForce &&
      h(
        "label.consent",
        consent,
        "I know that the tool has stopped, and accept that a retry could do it twice.",
      ),
  );
}

/** The text itself is sent, since parsing would round a long number. */
function faultIn(body) {
  try {
    if (body) JSON.parse(body);
  } catch (error) {
    return { detail: `The reply is not JSON, so nothing was sent. ${error.message}` };
  }
}
