// Builds elements. A string always becomes a text node, so no text is ever parsed as HTML.

import { t } from "./language.js";

/** Make an element, such as h("button.primary", { onclick }, "Send"). */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** Fill an element only if its data has changed, so that polling takes nobody's focus. */
export function refill(element, data, children) {
  const key = JSON.stringify(data);
  if (element.shownKey !== key) fill(element, children());
  element.shownKey = key;
}

export function button(label, onclick, kind = "") {
  return h("button", { type: "button", class: kind, onclick }, label);
}

export function loading() {
  return h("p.state", { role: "status" }, h("span.spinner"), t("Loading…"));
}

export function empty(title, hint) {
  return h("div.state", null, h("strong", null, title), hint && h("p", null, hint));
}

export function failure(error, retry) {
  return h("div.alert", { role: "alert" }, h("span", null, error.message), retry && button(t("Try again"), retry));
}

/** Show a wait in `element`, and then what `load` resolves to, or its failure. */
export async function loadInto(element, load) {
  const turn = (element.loadTurn = {});
  fill(element, loading());
  let content;
  try {
    content = await load();
  } catch (error) {
    content = failure(error, () => loadInto(element, load));
  }
  if (element.loadTurn === turn) fill(element, content);
}

/** Run an action once at a time, and show its failure in `errors`. */
export async function attempt(controls, errors, action) {
  if (controls.ariaBusy === "true") return;
  controls.ariaBusy = "true";
  fill(errors);
  try {
    await action();
  } catch (error) {
    fill(errors, failure(error));
  } finally {
    controls.ariaBusy = null;
  }
}

export function openDialog(title, content, kind = "") {
  const heading = h("header", null, h("h2", null, title), button(t("Close"), () => dialog.close()));
  const dialog = h("dialog", { class: kind, "aria-label": title, onclose: () => dialog.remove() }, heading, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Ask before an action that cannot be undone. */
export function confirmAction(title, text, label, action) {
  const errors = h("div");
  const act = () => attempt(actions, errors, () => action().then(() => dialog.close()));
  const actions = h("div.actions", null, button(label, act, "danger"));
  const dialog = openDialog(title, h("div.padded", null, h("p.plain", null, text), errors, actions));
}

export function copyButton(text) {
  const copy = button(t("Copy"), async () => {
    await navigator.clipboard.writeText(text());
    copy.textContent = t("Copied");
    setTimeout(() => (copy.textContent = t("Copy")), 1500);
  }, "quiet");
  return navigator.clipboard && copy; // Browsers offer the clipboard only over HTTPS or on localhost.
}

/** Call `action` on Enter, but not on Shift-Enter, on a touch keyboard or while composing. */
export function onEnter(element, action) {
  element.addEventListener("keydown", (event) => {
    // Safari ends the composition before it sends this key, which then has the code 229.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    action();
  });
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Call `action` at intervals while the page is visible, until the signal aborts. */
export async function poll(signal, milliseconds, action) {
  for (await sleep(milliseconds); !signal.aborted; await sleep(milliseconds)) {
    if (!document.hidden) await action().catch(() => {}); // The shell reports a lost connection.
  }
}
