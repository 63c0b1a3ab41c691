// Shows a question or an approval, and sends the person's answer.

import { announce, post } from "./api.js";
import { attempt, button, fill, h, onEnter } from "./dom.js";
import { asText, Fields, specOf } from "./fields.js";
import { formatTime, t } from "./language.js";
import { Markdown } from "./markdown.js";
import { drafts } from "./storage.js";

const MAX_BUTTONS = 6;
// Invisible and text-direction characters could disguise the command or diff being approved.
const INVISIBLE = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Keep one element for each item in `list`, so that a refresh spares what is being typed. */
export function syncCards(list, items, keyOf, cardOf, stays = () => false) {
  const wanted = new Set(items.map(keyOf));
  for (const card of [...list.children]) if (!wanted.delete(card.dataset.key) && !stays(card)) card.remove();
  for (const item of items.filter((each) => wanted.has(keyOf(each)))) {
    list.append(cardOf(item));
    list.lastElementChild.dataset.key = keyOf(item);
  }
}

export async function sendAnswer(runId, question, answer) {
  await post(`runs/${runId}/answers`, { question: question.id, answer });
  announce("changed");
}

export function questionCard(runId, question, mayAnswer, onAnswered) {
  const errors = h("div");
  const controls = h("form", { onsubmit: (event) => event.preventDefault() });
  const draftKey = `answer.${runId}.${question.id}`;
  const send = (read) => attempt(controls, errors, async () => {
    const answer = await read();
    await sendAnswer(runId, question, answer);
    drafts.set(draftKey, null);
    fill(controls, h("p", { role: "status", tabindex: -1 }, question.needs ? decisionText(answer) : t("Sent.")));
    controls.firstChild.focus({ preventScroll: true });
    onAnswered();
  });
  fill(controls, mayAnswer ? answerControls(question, controls, send, draftKey) : h("p.soft", null, t("An approver must decide this.")));
  const limit = question.expires_at && formatTime(question.expires_at);
  return h("section.question", { "aria-label": title(question) },
    h("h3", null, title(question)), body(question), controls, errors,
    limit && h("p.soft", null, question.default == null
      ? t("Answer by {0}.", limit)
      : t("Answer by {0}, or the answer will be: {1}", limit, asText(question.default))));
}

export function answeredCard(question) {
  const { answer, by, timed_out, needs } = question;
  const decision = needs ? decisionText(answer) : answer === true ? t("Yes") : answer === false ? t("No") : asText(answer);
  const who = timed_out ? t("the default, as nobody answered in time") : by;
  const [line] = question.text.split("\n");
  const summary = h("summary", null,
    h("span.asked", null, needs ? showInvisible(line) : line.replace(/^#+ |\*\*|`/g, "")), h("strong", null, decision), who && h("span.soft", null, who));
  const details = h("details.answered", null, summary);
  details.addEventListener("toggle", () => details.append(body(question)), { once: true });
  return details;
}

function decisionText(isApproved) {
  return isApproved ? t("Approved") : t("Refused");
}

function title({ needs, tool }) {
  if (!needs) return t("A question for you");
  return needs === "write" ? t("{0} wants to change files", tool) : t("{0} wants to run this", tool);
}

function showInvisible(text) {
  return text.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

function body({ needs, text }) {
  if (!needs) return new Markdown().show(text).element;
  const kinds = needs === "write" ? { "+": "added", "-": "removed", "@": "comment" } : {};
  const lines = showInvisible(text).split("\n").map((line) => h("span", { class: kinds[line[0]] }, `${line}\n`));
  return h("pre.detail", null, lines);
}

function answerControls(question, form, send, draftKey) {
  const schema = question.schema ?? {};
  let choices = schema.enum?.map((value) => [asText(value), value]);
  if (schema.type === "boolean") choices = question.needs ? [[t("Approve"), true], [t("Refuse"), false]] : [[t("Yes"), true], [t("No"), false]];
  if (choices?.length <= MAX_BUTTONS) {
    const isPrimary = (value) => (question.needs ? value : value === question.default);
    return h("div.actions", null, choices.map(([label, value]) => button(label, () => send(() => value), isPrimary(value) ? "primary" : "")));
  }
  const properties = schema.type === "object" && schema.properties;
  const specs = properties
    ? Object.fromEntries(Object.entries(properties).map(([name, each]) => [name, { ...specOf(each, schema.required?.includes(name)), default: question.default?.[name] ?? each.default }]))
    : { answer: { ...specOf(schema, question.default == null), label: schema.title ?? t("Your answer"), default: question.default } };
  const fields = new Fields(specs, drafts.get(draftKey) ?? {}, (draft) => drafts.set(draftKey, draft));
  const read = async () => (properties ? typed(await fields.values(), specs) : ((await fields.values()).answer ?? ""));
  form.addEventListener("submit", () => send(read));
  if (!properties) onEnter(fields.element, () => form.requestSubmit());
  return [fields.element, h("div.actions", null, h("button.primary", null, t("Send answer")))];
}

/** Parse the fields that do not take text. One that is not JSON is left for the service to refuse. */
function typed(values, specs) {
  const found = {};
  for (const [name, spec] of Object.entries(specs)) {
    found[name] = values[name] ?? spec.default;
    try {
      if (spec.type && spec.type !== "string" && typeof values[name] === "string") found[name] = JSON.parse(values[name]);
    } catch {
      continue;
    }
  }
  return found;
}
