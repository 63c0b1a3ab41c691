// The view of a flow that is not a conversation: a form made from its inputs, and then its run.

import { Answer } from "./answer.js";
import { caller, startRun } from "./api.js";
import { attempt, button, fill, h } from "./dom.js";
import { Fields } from "./fields.js";
import { t } from "./language.js";
import { link } from "./route.js";
import { drafts } from "./storage.js";

export function formView(flow, { run }, signal) {
  const draftKey = JSON.stringify(["form", caller.user, flow.name]);
  const fields = new Fields(flow.inputs, drafts.get(draftKey) ?? {}, (draft) => drafts.set(draftKey, draft));
  const errors = h("div");
  const start = h("button.primary", null, t("Run"));
  const stop = button(t("Stop"), () => answer.stop());
  const form = h("form.card", { onsubmit: submit },
    flow.description && h("p.soft", null, flow.description), fields.element, errors, h("div.actions", null, start, stop));
  const result = h("div", { tabindex: -1 });
  const answer = run && new Answer(flow, encodeURIComponent(run), signal, showStatus);

  function showStatus() {
    start.hidden = answer?.status === "running";
    stop.hidden = !start.hidden;
  }

  function submit(event) {
    event.preventDefault();
    if (start.hidden) return;
    attempt(form, errors, async () => {
      try {
        location.hash = link({ flow: flow.name, run: await startRun(flow, await fields.values()) });
      } catch (error) {
        fields.blame(error);
        throw error;
      }
    });
  }

  showStatus();
  if (answer) fill(result, answer.follow().element);
  const content = h("div.scroller", null, h("div.messages", null, form, result));
  return { title: flow.name, content, focus: () => (answer ? result : form.elements[0]).focus() };
}
