// Opens a run's report, which the service renders as it does for `runs show --html`.

import { getText } from "./api.js";
import { failure, fill, h, loading, openDialog } from "./dom.js";
import { language, t } from "./language.js";

/** With a `node`, such as `steps.answer`, the report opens at that node. */
export function openReport(runId, node) {
  const state = h("div");
  // The report needs inline styles, so it gets a frame with its own policy, where no script runs.
  const frame = h("iframe", { src: "page/report.html", sandbox: "allow-same-origin", title: t("Run report"), hidden: true });
  const loaded = new Promise((resolve) => frame.addEventListener("load", resolve, { once: true }));
  const dialog = openDialog(t("Run report"), [state, frame], "wide");

  async function load() {
    fill(state, loading());
    try {
      const [html] = await Promise.all([getText(`runs/${runId}/report`, { format: "html", language }), loaded]);
      const report = frame.contentDocument;
      report.documentElement.innerHTML = html;
      report.documentElement.lang = language;
      report.addEventListener("keydown", (event) => event.key === "Escape" && dialog.close());
      fill(state);
      frame.hidden = false;
      const section = [...report.querySelectorAll("[data-node]")].find((each) => each.dataset.node === node);
      section?.querySelector("details")?.setAttribute("open", "");
      section?.scrollIntoView();
      frame.focus();
    } catch (error) {
      fill(state, h("div.padded", null, failure(error, load)));
    }
  }
  load();
}
