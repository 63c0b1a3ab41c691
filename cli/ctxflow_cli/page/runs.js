// The view of the user's recorded runs, each of which leads to its report.

import { get } from "./api.js";
import { button, empty, h, loadInto, poll, refill } from "./dom.js";
import { formatDuration, formatTime, runStatus, t } from "./language.js";
import { openReport } from "./report.js";
import { linkToRun } from "./route.js";

const PAGE_SIZE = 50;
const MAX_RUNS = 1000;
const REFRESH_MILLISECONDS = 5000;
const KINDS = { done: "good", failed: "bad", running: "busy", waiting: "warn", interrupted: "idle" };

export function runsView(flows, signal) {
  const page = h("div.column");
  const list = h("div");
  let limit = PAGE_SIZE;

  function row(run) {
    const flow = flows.find((each) => each.name === run.flow);
    const { input_tokens, output_tokens, cost_usd } = run.spent;
    const facts = [formatTime(run.started_at), formatDuration(run.duration_ms), t("{0} tokens", input_tokens + output_tokens), cost_usd && `$${cost_usd.toFixed(4)}`];
    return h("li", { class: KINDS[run.status] },
      h("div.grows", null, h("strong", null, run.flow), " ", h("span.pill", null, runStatus(run.status)), h("p.soft", null, facts.filter(Boolean).join(" · "))),
      h("div.actions", null, flow && h("a", { href: linkToRun(flow, run) }, t("Open")), button(t("Report"), () => openReport(run.run_id))));
  }

  async function refresh() {
    const { runs } = await get("runs", { limit });
    const more = () => ((limit += PAGE_SIZE), loadInto(page, refresh));
    refill(list, [runs, limit], () => runs.length === 0
      ? empty(t("No runs yet"), t("Each run of a flow is listed here, with a report of what its model calls got."))
      : [h("ul.rows", null, runs.map(row)), runs.length === limit && limit < MAX_RUNS && button(t("Show more"), more)]);
    return list;
  }

  loadInto(page, refresh);
  poll(signal, REFRESH_MILLISECONDS, refresh);
  return { title: t("Runs"), content: h("div.scroller", null, page) };
}
