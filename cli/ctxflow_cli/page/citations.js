// Turns an answer's citation marks into buttons that open their passages.

import { button, h, openDialog } from "./dom.js";
import { t } from "./language.js";
import { Markdown } from "./markdown.js";

const MARK = /([[【［]\^?\d{1,3}(?: ?[,，、;–-] ?\d{1,3})*[\]】］])/;

/** Return the passages that a text cites, if a step of the run wrote it. */
export function citationsIn(result, text) {
  const steps = Object.values(result?.steps ?? {}).filter((step) => step.citations?.length);
  return steps.findLast((step) => text.includes(step.text))?.citations ?? steps.at(-1)?.citations ?? [];
}

export function withCitations(text, citations) {
  if (!citations.length) return text;
  return text.split(MARK).map((part, index) => {
    if (index % 2 === 0) return part;
    const pieces = part.split(/(\d+)/);
    const cite = (number, label) => {
      const citation = citations.find((each) => String(each.number) === number);
      return citation ? h("button.cite", { type: "button", title: source(citation), onclick: () => open(citation) }, label) : label;
    };
    return pieces.length === 3 ? cite(pieces[1], part) : pieces.map((piece) => cite(piece, piece));
  });
}

export function citationList(citations) {
  return citations.map((each) => button(`[${each.number}] ${source(each)}`, () => open(each), "source"));
}

function source({ path, title, page, heading }) {
  return [path ?? title, page && t("page {0}", page), heading].filter(Boolean).join(" · ");
}

function open(citation) {
  const isMarkdown = /\.(md|markdown)$/i.test(citation.path ?? "");
  const passage = isMarkdown ? new Markdown().show(citation.text).element : h("p.plain", null, citation.text);
  openDialog(source(citation), h("div.padded", { tabindex: 0 }, passage));
}
