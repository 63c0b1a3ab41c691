// The view of the open questions and approvals that this person may answer.

import { caller, get } from "./api.js";
import { empty, h, loadInto, poll } from "./dom.js";
import { formatTime, t } from "./language.js";
import { questionCard, syncCards } from "./questions.js";
import { linkToRun } from "./route.js";

const REFRESH_MILLISECONDS = 3000;
const MAX_SHOWN = 100;

export function waitingView(flows, signal) {
  const page = h("div.column");
  const list = h("div.questions");
  const none = empty(t("Nothing is waiting for you"), t("Questions and approvals appear here until someone answers them."));

  function card(question) {
    const flow = flows.find((each) => each.name === question.flow);
    const isOwn = flow && question.user === caller.user;
    const about = h("p.about.soft", null,
      [question.flow, question.user, formatTime(question.started_at)].join(" · "),
      isOwn && h("a", { href: linkToRun(flow, question) }, t("Open the run")));
    return h("div", null, about, questionCard(question.run_id, question, true, () => {}));
  }

  // A run's other questions are not listed while it works on an answer.
  const isInUse = (element) => element.contains(document.activeElement);

  async function refresh() {
    const { questions } = await get("questions");
    syncCards(list, questions.slice(0, MAX_SHOWN), (each) => `${each.run_id} ${each.id}`, card, isInUse);
    none.hidden = questions.length > 0;
    return [list, none];
  }

  loadInto(page, refresh);
  poll(signal, REFRESH_MILLISECONDS, refresh);
  return { title: t("Waiting"), content: h("div.scroller", null, page) };
}
