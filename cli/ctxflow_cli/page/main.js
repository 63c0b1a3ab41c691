// Starts the page, shows the view that the address names, and watches the service's flows.

import { identify, signInForm } from "./account.js";
import { get, service } from "./api.js";
import { chatView } from "./chat.js";
import { empty, failure, fill, h, poll, refill } from "./dom.js";
import { formView } from "./form.js";
import { locale, t } from "./language.js";
import { memoryView } from "./memory.js";
import { currentRoute } from "./route.js";
import { runsView } from "./runs.js";
import { Sidebar } from "./sidebar.js";
import { waitingView } from "./waiting.js";

const FLOWS_MILLISECONDS = 2000;
const QUESTIONS_MILLISECONDS = 10000;

class Shell {
  #flows = [];
  #lifetime = new AbortController();
  #view = new AbortController();
  #title = h("h1", { tabindex: -1 });
  #actions = h("div.actions");
  #content = h("div.view");
  #problems = h("div.problems");
  #offline = h("p.banner", { role: "alert", hidden: true }, t("The service cannot be reached. Reconnecting…"));
  #menuCount = h("span.count");
  #menu = h("button.menu", { "aria-controls": "menu", "aria-expanded": "false" }, t("Menu"), this.#menuCount);
  #sidebar = new Sidebar((count) => (this.#menuCount.textContent = count || ""));

  constructor(served) {
    const { signal } = this.#lifetime;
    const on = (target, name, action) => target.addEventListener(name, action, { signal });
    const main = h("main", null, h("header", null, this.#menu, this.#title, this.#actions), this.#offline, this.#problems, this.#content);
    fill(document.body, this.#sidebar.element, h("div.backdrop", { onclick: () => this.#showMenu(false) }), main);
    on(window, "hashchange", () => this.#show());
    on(this.#menu, "click", () => this.#showMenu(true));
    on(this.#sidebar.element, "click", (event) => event.target.closest("a") && this.#showMenu(false));
    on(this.#sidebar.element, "keydown", (event) => event.key === "Escape" && (this.#showMenu(false), this.#menu.focus()));
    on(main, "focusin", () => this.#showMenu(false));
    on(service, "changed", () => this.#sidebar.refresh());
    on(service, "offline", () => (this.#offline.hidden = false));
    on(service, "online", () => this.#offline.hidden || ((this.#offline.hidden = true), this.#sidebar.refresh()));
    on(service, "unauthorized", () => (this.#lifetime.abort(), this.#view.abort(), signIn()));
    this.#flows = served.flows;
    this.#showProblems(served.problems);
    this.#show();
    poll(signal, FLOWS_MILLISECONDS, async () => this.#update(await get("flows")));
    poll(signal, QUESTIONS_MILLISECONDS, () => this.#sidebar.countQuestions());
  }

  get #flow() {
    const { flow } = currentRoute();
    return flow ? this.#flows.find((each) => each.name === flow) : this.#flows[0];
  }

  #showMenu(isOpen) {
    document.body.classList.toggle("has-menu", isOpen);
    this.#menu.ariaExpanded = isOpen;
    if (isOpen) this.#sidebar.element.querySelector("a").focus();
  }

  #show() {
    this.#view.abort();
    this.#view = new AbortController();
    const view = this.#viewFor(currentRoute(), this.#view.signal);
    document.title = `${view.title} · ctxflow`;
    fill(this.#title, view.title);
    fill(this.#actions, view.actions);
    fill(this.#content, view.content);
    this.#sidebar.show(this.#flows, this.#flow);
    // Arrow keys go through the flows one by one, so that list keeps the focus.
    if (document.activeElement.id === "flow") this.#showMenu(false);
    else if (view.focus) view.focus();
    else this.#title.focus();
  }

  #viewFor(route, signal) {
    if (route.view === "waiting") return waitingView(this.#flows, signal);
    if (route.view === "memory") return memoryView();
    if (route.view === "runs") return runsView(this.#flows, signal);
    const flow = this.#flow;
    if (flow) return (flow.conversation_input && !route.run ? chatView : formView)(flow, route, signal);
    const hint = this.#flows.length ? t("Choose another flow in the menu.") : t("No flow that your token may use is served.");
    return { title: route.flow ?? t("Flow"), content: empty(t("This flow is not available"), hint) };
  }

  /** Follow an edit of the flows. The view is made anew only if its own flow has changed. */
  #update({ flows, problems }) {
    this.#showProblems(problems);
    if (JSON.stringify(flows) === JSON.stringify(this.#flows)) return;
    const before = JSON.stringify(this.#flow);
    this.#flows = flows;
    if (JSON.stringify(this.#flow) !== before && !currentRoute().view) this.#show();
    else this.#sidebar.show(flows, this.#flow);
  }

  #showProblems(problems) {
    const heading = problems.every((each) => each.flow)
      ? t("An edit has broken a flow. Its last good version is still being used.")
      : t("A flow cannot be loaded.");
    const item = ({ file, line, column, severity, message, source, fix }) => h("li", null,
      h("p", null, h("code", null, `${file}:${line}:${column}`), ` ${severity === "error" ? t("error") : t("warning")}: ${message}`),
      source && h("pre.detail", null, source), fix && h("p.soft", null, t("Fix: {0}", fix)));
    refill(this.#problems, problems, () => problems.length > 0 &&
      h("details", { open: true, role: "alert" }, h("summary", null, heading), h("ul", null, problems.map(item))));
  }
}

function signIn() {
  fill(document.body, signInForm(start));
}

async function start() {
  try {
    await identify();
    new Shell(await get("flows"));
  } catch (error) {
    if (error.status === 401) signIn();
    else fill(document.body, h("main.sign-in", null, failure(error, start)));
  }
}

document.documentElement.lang = locale;
start();
