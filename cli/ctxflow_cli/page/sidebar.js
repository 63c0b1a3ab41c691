// The navigation: the choice of a flow, the other views, and the flow's earlier sessions.

import { accountFooter } from "./account.js";
import { get } from "./api.js";
import { failure, h, loading, refill } from "./dom.js";
import { runStatus, t } from "./language.js";
import { currentRoute, link } from "./route.js";

const PAGE_SIZE = 50;
const MAX_SESSIONS = 1000;

export class Sidebar {
  #flow = null;
  #limit = PAGE_SIZE;
  #select = h("select", { id: "flow", onchange: () => this.#choose() });
  #links = h("ul.links");
  #sessions = h("div.sessions");
  #count = h("span.count");
  #onCount;

  /** `onCount` takes the number of questions that wait for this person. */
  constructor(onCount) {
    this.#onCount = onCount;
    this.element = h("nav", { id: "menu", "aria-label": t("Menu") },
      h("p.brand", null, h("img", { src: "page/icon.svg", alt: "" }), "ctxflow"),
      h("div.field", null, h("label.soft", { for: "flow" }, t("Flow")), this.#select),
      this.#links, this.#sessions, accountFooter());
  }

  #choose() {
    location.hash = link({ flow: this.#select.value });
  }

  show(flows, flow) {
    refill(this.#select, flows.map((each) => each.name), () => flows.map(({ name }) => h("option", { value: name }, name)));
    this.#select.value = flow?.name ?? "";
    if (flow?.name !== this.#flow?.name) refill(this.#sessions, flow?.name, () => flow?.conversation_input && loading());
    this.#flow = flow;
    this.refresh();
  }

  async refresh() {
    this.#drawLinks();
    await Promise.allSettled([this.#loadSessions(), this.countQuestions()]);
  }

  async countQuestions() {
    const { questions } = await get("questions");
    this.#count.textContent = questions.length || "";
    this.#onCount(questions.length);
  }

  #drawLinks() {
    const { view, session, run } = currentRoute();
    const flow = this.#flow?.name;
    const item = (target, isCurrent, ...label) => h("li", null, h("a", { href: link({ flow, view: target }), "aria-current": isCurrent && "page" }, label));
    refill(this.#links, [flow, view, session, run], () => [
      flow && item(null, !(view || session || run), this.#flow.conversation_input ? t("New chat") : t("New run")),
      item("waiting", view === "waiting", t("Waiting"), this.#count),
      item("memory", view === "memory", t("Memory")),
      item("runs", view === "runs", t("Runs")),
    ]);
  }

  async #loadSessions() {
    const flow = this.#flow;
    if (!flow?.conversation_input) return;
    try {
      const { sessions } = await get("sessions", { flow: flow.name, limit: this.#limit });
      const current = currentRoute().session;
      if (flow === this.#flow) refill(this.#sessions, [flow.name, sessions, current], () => this.#list(flow, sessions, current));
    } catch (error) {
      refill(this.#sessions, error.message, () => failure(error, () => this.refresh()));
    }
  }

  #list(flow, sessions, current) {
    const item = ({ session, title, status }) => h("li", null,
      h("a", { href: link({ flow: flow.name, session }), "aria-current": session === current && "page" },
        h("span.title", null, title || session), status === "waiting" && h("span.pill.warn", null, runStatus(status))));
    const more = () => ((this.#limit += PAGE_SIZE), this.refresh());
    return [
      h("h2", null, t("Chats")),
      sessions.length ? h("ul.links", null, sessions.map(item)) : h("p.soft", null, t("No chats yet.")),
      sessions.length === this.#limit && this.#limit < MAX_SESSIONS && h("button.quiet", { onclick: more }, t("Show more")),
    ];
  }
}
