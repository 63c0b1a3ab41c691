// The view in which a user sees, corrects and forgets what is remembered about them.

import { announce, call, caller, get } from "./api.js";
import { attempt, button, confirmAction, empty, fill, h, loadInto } from "./dom.js";
import { formatTime, t } from "./language.js";

const MAX_HITS = 30;

export function memoryView() {
  const title = t("Memory");
  if (!caller.has_memory) {
    return { title, content: empty(t("Memory is not available"), t("Your token is limited to some flows, and memory is shared by all of them.")) };
  }
  const list = h("div");
  const query = h("input.grows", { type: "search", "aria-label": t("Search memories and messages"), placeholder: t("Search memories and messages") });
  const reload = () => loadInto(list, () => load(query.value.trim(), changed));
  const changed = () => (announce("changed"), query.focus(), reload());
  const search = h("form.actions", { role: "search", onsubmit: (event) => (event.preventDefault(), reload()) }, query, h("button", null, t("Search")));
  query.addEventListener("input", () => query.value || reload());
  reload();
  return { title, content: h("div.scroller", null, h("div.column", null, search, list)) };
}

async function load(query, changed) {
  const { memories } = await get("memories", query ? { query, k: MAX_HITS } : {});
  if (memories.length) return h("ul.rows", null, (query ? memories : memories.reverse()).map((each) => row(each, changed)));
  if (query) return empty(t("Nothing matches"));
  return empty(t("Nothing is remembered yet"), t("A flow with memory keeps the facts that you tell it. You can also search your earlier messages."));
}

function row(memory, changed) {
  const path = `memories/${encodeURIComponent(memory.id)}`;
  const query = memory.kind === "turn" ? { session: memory.session } : {};
  const item = h("li");

  function show() {
    const facts = [
      memory.kind === "turn" && (memory.role === "user" ? t("Your message") : t("An answer")),
      formatTime(memory.at),
      memory.edited_at && t("corrected"),
      memory.until && t("no longer holds since {0}", memory.until),
    ];
    return fill(item,
      h("div.grows", null, h("p.plain", { class: memory.until && "soft" }, memory.text), h("p.soft", null, facts.filter(Boolean).join(" · "))),
      h("div.actions", null, button(t("Correct"), edit), button(t("Forget"), forget)));
  }

  function edit() {
    const text = h("textarea", { rows: 2, required: true, "aria-label": t("Corrected text") }, memory.text);
    const errors = h("div");
    const save = () => attempt(form, errors, () => call("PATCH", path, { query, body: { text: text.value } }).then(changed));
    const cancel = () => show().querySelector("button").focus();
    const form = h("form.grows", { onsubmit: (event) => (event.preventDefault(), save()) },
      text, errors, h("div.actions", null, h("button.primary", null, t("Save")), button(t("Cancel"), cancel)));
    fill(item, form);
    text.focus();
  }

  function forget() {
    const text = `${memory.text}\n\n${t("This also erases the words that it came from, and the records of runs that quote it.")}`;
    confirmAction(t("Forget this?"), text, t("Forget"), () => call("DELETE", path, { query }).then(changed));
  }

  return show();
}
