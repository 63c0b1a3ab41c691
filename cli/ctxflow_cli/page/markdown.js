// Shows Markdown, which the service parses, while its text may still be growing.

import { post } from "./api.js";
import { withCitations } from "./citations.js";
import { copyButton, fill, h, sleep } from "./dom.js";

const PAUSE_MILLISECONDS = 250;

export class Markdown {
  element = h("div.markdown");
  #text = "";
  #citations = [];
  #parsed = { text: "", nodes: [] };
  #rest = h("span.plain");
  #isParsing = false;

  /** Show the text as it is. `show` also formats it. */
  preview(text) {
    this.#text = text;
    if (!text.startsWith(this.#parsed.text)) this.#parsed = { text: "", nodes: [] };
    if (this.#parsed.text) this.#showRest();
    else this.#draw();
    return this;
  }

  show(text, citations = []) {
    const hasNewCitations = JSON.stringify(citations) !== JSON.stringify(this.#citations);
    this.#citations = citations;
    this.preview(text);
    if (hasNewCitations) this.#draw();
    this.#parse();
    return this;
  }

  async #parse() {
    if (this.#isParsing) return;
    this.#isParsing = true;
    try {
      // Parsing drops the space at the end of a text, which its next word will need.
      while (this.#text.trimEnd() && this.#text.trimEnd() !== this.#parsed.text) {
        const text = this.#text.trimEnd();
        const { nodes } = await post("markdown", { text });
        if (this.#text.startsWith(text)) this.#parsed = { text, nodes };
        this.#draw();
        await sleep(PAUSE_MILLISECONDS + text.length / 50); // A long text is parsed less often.
      }
    } catch {
      // The text is too long, or the service is away. What is not formatted stays as plain text.
    } finally {
      this.#isParsing = false;
    }
  }

  #draw() {
    fill(this.element, this.#parsed.nodes.map((node) => this.#build(node, true)));
    this.#showRest();
    const open = this.element.querySelector(":scope > p:last-child, :scope > * > li:last-child");
    const isLast = open && this.element.lastElementChild.contains(open);
    (isLast ? open : this.element).append(this.#rest);
  }

  #showRest() {
    this.#rest.textContent = this.#text.slice(this.#parsed.text.length).trimEnd();
  }

  #build(node, mayCite) {
    if (typeof node === "string") return mayCite ? withCitations(node, this.#citations) : node;
    const { tag, attributes, children } = node;
    const element = h(tag, attributes, children.map((each) => this.#build(each, mayCite && tag !== "code" && tag !== "a")));
    if (tag === "a") Object.assign(element, { target: "_blank", rel: "noopener noreferrer", title: attributes.href });
    if (tag === "table") return h("div.scrolls", { tabindex: 0 }, element);
    if (tag !== "pre") return element;
    element.tabIndex = 0;
    const head = h("div.head", null, h("span", null, attributes["data-language"]), copyButton(() => element.textContent));
    return h("div.code", null, head, element);
  }
}
