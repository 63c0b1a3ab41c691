// Shows beside an answer which slots it got, live from the run's events and then from its report.

import { button, failure, fill, h, refill } from "./dom.js";
import { formatDuration, t } from "./language.js";
import { openReport } from "./report.js";

const MAX_SLOTS = 40;

export class ContextPanel {
  #runId;
  #slots = new Map();
  #usage = null;
  #promptNode = null;
  #failure = null;
  #hasRecord = true;
  #summary = h("span.soft");
  #body = h("div");
  #isDrawDue = false;

  constructor(runId) {
    this.#runId = runId;
    const open = matchMedia("(min-width: 1100px)").matches;
    const summary = h("summary", null, h("span", null, t("Context")), this.#summary);
    this.element = h("details.context", { open }, summary, this.#body);
    fill(this.#body, h("p.soft", null, t("Loading…")));
  }

  addEvent(name, event) {
    const slot = this.#slots.get(event.node);
    if (name === "RunStarted") this.#slots.clear();
    if (name === "RunStarted" || name === "NodesAdded") {
      for (const node of event.nodes) if (node.startsWith("slots.")) this.#slots.set(node, { status: "pending" });
    } else if (name === "NodeStarted" && slot) Object.assign(slot, { status: "filling", start_ms: event.at_ms });
    else if (name === "NodeFinished" && slot) Object.assign(slot, { ...event, value: null, end_ms: event.at_ms });
    else if (name === "ContextRead") this.#read(event.node, event.found);
    else if (name === "SlotCut") this.#cut(event.node, event.slot, event);
    else if (name === "PromptBuilt" && event.node.startsWith("steps.")) this.#promptNode = event.node;
    else return;
    this.#drawSoon();
  }

  /** Take the slots from a run's JSON result or report. */
  setResult(result) {
    this.#slots = new Map(Object.entries(result.slots).map(([name, slot]) => [`slots.${name}`, { ...slot, value: null }]));
    for (const group of ["slots", "steps"]) {
      for (const [name, node] of Object.entries(result[group])) {
        const reads = Object.entries(node.slots ?? {}).map(([slot, status]) => [`slots.${slot}`, status]);
        this.#read(`${group}.${name}`, Object.fromEntries(reads));
        for (const [slot, cut] of Object.entries(node.cuts ?? {})) this.#cut(`${group}.${name}`, `slots.${slot}`, cut);
      }
    }
    this.#usage = result.usage;
    this.#failure = null;
    this.setCalls(result.calls ?? []);
  }

  /** Take from a report's model calls the most tokens that each slot gave to one prompt. */
  setCalls(calls) {
    for (const call of calls.filter((each) => each.node.startsWith("steps.") && each.purpose !== "prefill")) {
      if (call.purpose === "own") this.#promptNode = call.node;
      for (const [source, { tokens, cached_tokens }] of Object.entries(call.sources ?? sourcesOf(call))) {
        const slot = this.#resolve(call.node, source);
        if (slot && tokens >= (slot.tokens ?? 0)) Object.assign(slot, { tokens, cached_tokens });
      }
    }
    this.#drawSoon();
  }

  setNoRecord() {
    this.#hasRecord = false;
    this.#drawSoon();
  }

  setFailure(error, retry) {
    this.#failure = failure(error, retry);
    this.#drawSoon();
  }

  /** Find the slot that a node means by `slots.NAME`, in its own loop or sub-flow or an outer one. */
  #resolve(reader, source) {
    if (!source.startsWith("slots.")) return undefined;
    const path = reader.slice(reader.indexOf(".") + 1).split("/");
    while (path.pop() !== undefined) {
      const slot = this.#slots.get(`slots.${[...path, source.slice(6)].join("/")}`);
      if (slot) return slot;
    }
  }

  #read(reader, found) {
    for (const [source, status] of Object.entries(found)) {
      const slot = this.#resolve(reader, source);
      if (slot && (status === "late" || status === "dropped")) slot.missed = status;
    }
  }

  #cut(reader, source, cut) {
    const slot = this.#resolve(reader, source);
    if (slot) slot.cut = cut;
  }

  #drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    setTimeout(() => this.#draw(), 30);
  }

  #draw() {
    this.#isDrawDue = false;
    const slots = [...this.#slots];
    const counts = new Map();
    for (const [, label] of slots.map(([, slot]) => verdict(slot))) counts.set(label, (counts.get(label) ?? 0) + 1);
    this.#summary.textContent = [...counts].map(([label, count]) => `${count} ${label}`).join(" · ");
    const most = Math.max(1, ...slots.slice(0, MAX_SLOTS).map(([, slot]) => slot.tokens ?? 0));
    refill(this.#body, [slots, this.#usage, this.#promptNode, this.#hasRecord, this.#failure?.textContent], () => [
      h("ul", null, slots.slice(0, MAX_SLOTS).map(([node, slot]) => this.#row(node, slot, most))),
      slots.length > MAX_SLOTS && h("p.soft", null, t("The report has {0} more.", slots.length - MAX_SLOTS)),
      !slots.length && this.#hasRecord && !this.#failure && h("p.soft", null, t("This flow has no slots.")),
      this.#usage && this.#promptNode && h("p.soft", null, usageText(this.#usage)),
      this.#failure,
      !this.#hasRecord && h("p.soft", null, t("There is no record of this run, so its prompts cannot be shown.")),
      this.#hasRecord && h("div.actions", null,
        this.#promptNode && button(t("Exact prompt"), () => openReport(this.#runId, this.#promptNode)),
        button(t("Report"), () => openReport(this.#runId))),
    ]);
  }

  #row(node, slot, most) {
    const [kind, label] = verdict(slot);
    const name = node.slice(6);
    const facts = [
      slot.tokens != null && t("{0} tokens", slot.tokens),
      slot.cached_tokens > 0 && t("{0} cached by the model", slot.cached_tokens),
      slot.cached && t("from the cache"),
      slot.cut?.kept && t("cut from {0}", slot.cut.tokens_before),
      slot.start_ms != null && slot.end_ms != null && slot.status !== "late" && formatDuration(slot.end_ms - slot.start_ms),
    ];
    const bar = h("span.bar");
    bar.style.width = `${(100 * (slot.tokens ?? 0)) / most}%`;
    return h("li", { class: kind },
      this.#hasRecord ? button(name, () => openReport(this.#runId, node), "name") : h("span.name", null, name),
      h("span.pill", null, label),
      slot.tokens > 0 && bar,
      h("span.facts", null, slot.error ?? facts.filter(Boolean).join(" · ")));
  }
}

function verdict(slot) {
  if (slot.status === "failed") return ["bad", t("failed")];
  if (slot.status === "late" || slot.missed === "late") return ["warn", t("late")];
  if (slot.missed === "dropped") return ["warn", t("no room")];
  if (slot.cut) return ["warn", t("cut")];
  if (slot.status === "stale") return ["good", t("in time, stale")];
  if (slot.status === "filled") return ["good", t("in time")];
  if (slot.status === "filling") return ["busy", t("filling")];
  return ["idle", slot.status === "skipped" ? t("skipped") : t("waiting")];
}

/** Add up a call's tokens by source. The report does so only once a model has replied. */
function sourcesOf(call) {
  const found = {};
  for (const { sources, tokens } of call.messages.flatMap((message) => message.parts)) {
    if (sources.length) found[sources[0]] = { tokens: (found[sources[0]]?.tokens ?? 0) + tokens };
  }
  return found;
}

function usageText({ input_tokens, cached_input_tokens, output_tokens, cost_usd }) {
  const counts = t("{0} tokens in ({1} cached), {2} out", input_tokens, cached_input_tokens, output_tokens);
  return cost_usd ? `${counts} · $${cost_usd.toFixed(4)}` : counts;
}
