// Shows one run: its text as it streams, its questions, how it ended, and its context beside it.

import { announce, caller, get, post } from "./api.js";
import { citationList, citationsIn } from "./citations.js";
import { ContextPanel } from "./context.js";
import { attempt, button, copyButton, fill, h, refill } from "./dom.js";
import { asText } from "./fields.js";
import { RunFollower } from "./follower.js";
import { t } from "./language.js";
import { Markdown } from "./markdown.js";
import { answeredCard, questionCard, sendAnswer, syncCards } from "./questions.js";

const MAX_QUESTIONS = 50;
const MAX_RESULT_CHARACTERS = 4000;

export class Answer {
  /** `running`, `waiting`, `done`, `failed`, `interrupted`, or `gone` if it cannot be followed. */
  status = "running";
  #flow;
  #runId;
  #onStatus;
  #follower;
  #context;
  #streamed = new Map();
  #shownNode = null;
  #calls = new Map();
  #hasTokens = false;
  #questions = [];
  #text = new Markdown();
  #reasoningText = h("p.plain.soft");
  #parts = {
    answered: h("div"),
    reasoning: h("details.folded", { hidden: true }, h("summary", null, t("Reasoning")), this.#reasoningText),
    tools: h("div"),
    output: h("div.output", null, this.#text.element),
    sources: h("div.sources"),
    questions: h("div.questions"),
    notices: h("div"),
    state: h("div.run-state", { role: "status", tabindex: -1 }),
    errors: h("div"),
  };

  constructor(flow, runId, signal, onStatus = () => {}) {
    this.#flow = flow;
    this.#runId = runId;
    this.#onStatus = onStatus;
    this.#follower = new RunFollower(runId, signal, this);
    this.#context = new ContextPanel(runId);
    this.element = h("div.answer", null, h("div.reply", null, Object.values(this.#parts)), this.#context.element);
  }

  follow() {
    this.#setStatus("running", t("Working…"));
    this.#follower.follow();
    return this;
  }

  /** Show an answer that its session has saved. The rest is fetched once it is in sight. */
  showSaved(text) {
    this.status = "done";
    this.#text.preview(text);
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      this.#text.show(text);
      fill(this.#parts.state, copyButton(() => text));
      this.#loadReport(text);
    });
    observer.observe(this.element);
    return this;
  }

  stop() {
    return this.#act("cancel");
  }

  /** Whether the run waits for one answer and nothing else, so that a message can give it. */
  get takesAnswer() {
    return this.status === "waiting" && this.#questions.length === 1 && !this.#questions[0].needs;
  }

  async answerWith(text) {
    await sendAnswer(this.#runId, this.#questions[0], text);
    this.#goOn();
  }

  #act(action) {
    return attempt(this.#parts.state, this.#parts.errors, async () => {
      await post(`runs/${this.#runId}/${action}`);
      this.#goOn();
    });
  }

  /** Follow the run again. The control that was used will go, so the focus must stay nearby. */
  #goOn() {
    if (this.element.contains(document.activeElement) || document.activeElement === document.body) {
      this.#parts.state.focus({ preventScroll: true });
    }
    if (this.status === "running") this.#follower.follow();
    else this.follow();
  }

  onEvent(name, event) {
    this.#context.addEvent(name, event);
    const step = event.node?.startsWith("steps.") && event.node.slice(6);
    if (name === "RunStarted") this.#begin();
    else if (name === "ModelCalled" || name === "NodeFinished") this.#streamed.delete(event.node);
    else if (name === "TextStreamed" && step) this.#stream(event);
    else if (name === "ReasoningStreamed" && step) this.#reason(event.text);
    else if (name === "ToolCalled" || name === "ToolFinished") this.#addCall(step, { ...event, id: event.call_id });
    if (name === "ModelCalled" && step) this.#setStatus("running", t("Waiting for the model, in step {0}…", step));
    else if (name === "TextStreamed" && step) this.#setStatus("running", t("Writing, in step {0}…", step));
    else if (name === "ReasoningStreamed") this.#setStatus("running", t("Reasoning…"));
    else if (name === "ToolCalled") this.#setStatus("running", t("Running {0}…", event.tool));
    else if (name === "Downloading") {
      this.#setStatus("running", t("Downloading a model: {0}%", Math.floor((100 * event.done_bytes) / event.total_bytes)));
    }
  }

  #begin() {
    this.#streamed.clear();
    this.#reasoningText.textContent = "";
    this.#hasTokens = false;
    this.#text.preview("");
    fill(this.#parts.output, this.#text.element);
    this.#setStatus("running", t("Gathering context…"));
  }

  #stream({ node, text, is_answer }) {
    this.#streamed.set(node, (this.#streamed.get(node) ?? "") + text);
    // Of steps that write at the same time, the answer is shown, or else the first to begin.
    if (is_answer || !this.#streamed.has(this.#shownNode)) this.#shownNode = node;
    if (this.#shownNode !== node) return;
    this.#parts.output.classList.toggle("draft", !is_answer);
    this.#text.show(this.#streamed.get(node));
    if (!this.#hasTokens) get(`runs/${this.#runId}/report`).then(({ calls }) => this.#context.setCalls(calls), () => {});
    this.#hasTokens = true;
  }

  #reason(text) {
    this.#parts.reasoning.hidden = false;
    this.#reasoningText.append(text);
  }

  #addCall(step, call) {
    this.#calls.set(`${step} ${call.id}`, call);
    const outcome = (each) => ("result" in each ? (each.error ? "bad" : "good") : "busy");
    syncCards(this.#parts.tools, [...this.#calls], ([key, each]) => `${key} ${outcome(each)}`, ([, each]) =>
      h("details.folded.tool", { class: outcome(each) },
        h("summary", null, h("code", null, each.tool), " ", JSON.stringify(each.arguments).slice(0, 120)),
        h("pre.detail", null, asText(each.arguments)),
        "result" in each && h("pre.detail", null, asText(each.error ?? each.result).slice(0, MAX_RESULT_CHARACTERS))));
  }

  onResult(result) {
    const status = result.error === "interrupted" ? "interrupted" : result.status;
    this.#questions = result.questions;
    if (status === "waiting") this.#text.preview("");
    this.#parts.output.classList.toggle("draft", result.output == null);
    this.#showDetails(result);
    if (status === "done" || result.output != null) this.#showOutput(result);
    const card = (question) => questionCard(this.#runId, question, !question.needs || caller.approves_own, () => this.#goOn());
    syncCards(this.#parts.questions, result.questions.slice(0, MAX_QUESTIONS), (each) => each.id, card);
    if (document.activeElement === this.#parts.state) this.#parts.questions.querySelector("textarea, input")?.focus();
    const resume = (label) => button(label, () => this.#act("resume"));
    if (status === "waiting") {
      const count = result.questions.length;
      const text = count > 1 ? t("Waiting for {0} answers.", count) : t("Waiting for an answer.");
      this.#setStatus(status, text, button(t("Cancel this run"), () => this.stop()));
    } else if (status === "interrupted") this.#setStatus(status, t("Stopped before the end."), resume(t("Continue")));
    else if (status === "failed") this.#setStatus(status, t("The run failed: {0}", result.error), resume(t("Try again")));
    else this.#setStatus(status, "", copyButton(() => asText(this.#replyIn(result))));
    announce("changed");
    this.#loadReport();
  }

  onTrouble(error, isFinal) {
    if (!isFinal) return this.#setStatus(this.status, t("The connection is lost. Reconnecting…"));
    fill(this.#parts.questions);
    this.#context.setNoRecord();
    this.#setStatus("gone", error.status === 404 ? t("This run is no longer on record.") : error.message);
  }

  #replyIn({ output }) {
    return this.#flow.conversation_output ? output?.[this.#flow.conversation_output] : output;
  }

  #showOutput(result) {
    const reply = this.#replyIn(result);
    const shown = (value, view) => {
      if (value == null || value === "") return h("p.soft", null, t("(empty)"));
      if (typeof value === "string") return view.show(value, citationsIn(result, value)).element;
      return h("pre.detail", null, asText(value));
    };
    const isMapping = reply && typeof reply === "object" && !Array.isArray(reply);
    const entry = ([key, value]) => [h("h3.key", null, key), shown(value, new Markdown())];
    fill(this.#parts.output, isMapping ? Object.entries(reply).map(entry) : shown(reply, this.#text));
    fill(this.#parts.sources, citationList(citationsIn(result, asText(reply ?? ""))));
  }

  /** Show what a run's JSON result or report has besides its output. */
  #showDetails(result) {
    const steps = Object.entries(result.steps);
    const reasoning = steps.map(([, step]) => step.reasoning).filter(Boolean).join("\n\n");
    if (reasoning) this.#reasoningText.textContent = reasoning;
    this.#parts.reasoning.hidden = !this.#reasoningText.textContent;
    for (const [name, step] of steps) for (const call of step.tool_calls ?? []) this.#addCall(name, call);
    const notes = [...(result.changed_files.length ? [t("Changed files: {0}", result.changed_files.join(", "))] : []), ...result.notices];
    refill(this.#parts.notices, notes, () => notes.length > 0 &&
      h("details.folded", { open: result.status === "waiting" }, h("summary", null, t("Notes: {0}", notes.length)), notes.map((each) => h("p.soft", null, each))));
    this.#context.setResult(result);
  }

  /** Add what only the record has. `saved` is the answer's text, which the user may have edited. */
  async #loadReport(saved) {
    try {
      if (!this.#runId) return this.#context.setNoRecord();
      const report = await get(`runs/${this.#runId}/report`);
      syncCards(this.#parts.answered, report.answers, (each) => each.id, answeredCard);
      if (report.status !== "running" && this.status !== "running") this.#showDetails(report);
      if (saved === undefined) return;
      this.#text.show(saved, citationsIn(report, saved));
      fill(this.#parts.sources, citationList(citationsIn(report, saved)));
    } catch (error) {
      if (error.status === 404) this.#context.setNoRecord();
      else this.#context.setFailure(error, () => this.#loadReport(saved));
    }
  }

  #setStatus(status, text, action) {
    refill(this.#parts.state, [status, text], () => [status === "running" && h("span.spinner"), h("span", null, text), action]);
    this.#parts.state.dataset.status = this.status = status;
    this.#onStatus();
  }
}
