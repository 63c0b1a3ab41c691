// The view of a flow that is a conversation.

import { Answer } from "./answer.js";
import { announce, call, caller, get, startRun } from "./api.js";
import { Composer } from "./composer.js";
import { button, confirmAction, empty, h, loadInto } from "./dom.js";
import { fileChip } from "./fields.js";
import { t } from "./language.js";
import { link, replaceRoute } from "./route.js";

const NEAR_END_PIXELS = 60;

export function chatView(flow, { session }, signal) {
  const answers = [];
  const running = () => answers.find((answer) => answer.status === "running");
  const asking = () => (answers.at(-1)?.takesAnswer ? answers.at(-1) : null);
  const list = h("div.messages", { role: "log", "aria-live": "off", "aria-label": t("Conversation") });
  const scroller = h("div.scroller", null, list);
  const draftKey = () => JSON.stringify(["chat", caller.user, flow.name, session]);
  const composer = new Composer(flow, draftKey(), send, () => running()?.stop());
  const remove = button(t("Delete chat"), deleteSession, "quiet");
  const stickToEnd = keepAtEnd(scroller, list);
  remove.hidden = !session;

  function exchange({ run_id, message, files, answer: saved, status }) {
    const answer = new Answer(flow, run_id, signal, () => composer.setState(Boolean(running()), Boolean(asking())));
    const isSaved = !run_id || (status === "done" && saved !== null);
    answers.push(isSaved ? answer.showSaved(saved ?? "") : answer);
    if (!isSaved) answer.follow();
    const sent = h("div.sent", null, h("p.plain", null, message), files.map((name) => fileChip(name)));
    return h("article", null, (message || files.length > 0) && sent, answer.element);
  }

  async function load() {
    const { exchanges } = session ? await get("exchanges", { flow: flow.name, session }) : { exchanges: [] };
    return exchanges.length ? exchanges.map(exchange) : empty(t("Ask {0}", flow.name), flow.description);
  }

  async function send(inputs, message, files) {
    await loaded;
    if (asking() && !files.length) return asking().answerWith(message);
    if (!session) {
      // The address changes first, so that a reload at any moment finds the run.
      session = newSession();
      replaceRoute({ flow: flow.name, session });
      composer.moveDraft(draftKey());
    }
    const run_id = await startRun(flow, inputs, session);
    list.querySelector(":scope > .state")?.remove();
    list.append(exchange({ run_id, message, files, answer: null }));
    remove.hidden = false;
    stickToEnd();
    setTimeout(() => announce("changed"), 300); // By then the run has a record to be listed from.
  }

  function deleteSession() {
    const text = t("This erases its messages, what was remembered from them, and the records of runs that may quote them, even runs that wait in other chats.");
    confirmAction(t("Delete this chat?"), text, t("Delete"), async () => {
      await call("DELETE", "context", { query: { session } });
      announce("changed");
      location.hash = link({ flow: flow.name });
    });
  }

  const loaded = loadInto(list, load);
  return { title: flow.name, actions: caller.has_memory && remove, content: [scroller, composer.element], focus: () => composer.focus() };
}

function newSession() {
  return [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Scroll along as the list grows, unless the reader has scrolled up. Returns a way to begin again. */
function keepAtEnd(scroller, list) {
  let sticks = true;
  let lastTop = 0;
  const toEnd = () => sticks && (scroller.scrollTop = scroller.scrollHeight);
  scroller.addEventListener("scroll", () => {
    const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    if (isNearEnd || scroller.scrollTop < lastTop) sticks = isNearEnd;
    lastTop = scroller.scrollTop;
  });
  list.addEventListener("click", (event) => event.target.closest("summary") && (sticks = false));
  new ResizeObserver(toEnd).observe(list);
  return () => ((sticks = true), toEnd());
}
