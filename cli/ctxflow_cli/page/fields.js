// Builds form fields from a flow's inputs, and from the JSON Schema of a question.

import { upload } from "./api.js";
import { button, failure, fill, h } from "./dom.js";
import { t } from "./language.js";

let fieldCount = 0;

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** A group of labelled fields. A spec is as in /v1/flows. `onChange` gets the `draft` to keep. */
export class Fields {
  #fields;

  constructor(specs, draft = {}, onChange = () => {}) {
    const changed = () => onChange(this.draft);
    this.#fields = Object.entries(specs).map(([name, spec]) => field(name, spec, draft[name], changed));
    this.element = h("div.fields", { oninput: changed }, this.#fields.map((each) => each.element));
  }

  get draft() {
    return Object.fromEntries(this.#fields.map((each) => [each.name, each.draft()]));
  }

  /** Return the values that are filled in, once their files have been uploaded. */
  async values() {
    const pairs = [];
    for (const each of this.#fields) {
      each.control.ariaInvalid = null;
      pairs.push([each.name, await each.value()]);
    }
    return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
  }

  /** Point at the field that the service has refused. */
  blame(error) {
    const found = this.#fields.find((each) => `inputs.${each.name}` === error.field);
    if (found) {
      found.control.ariaInvalid = "true";
      found.control.closest("details")?.setAttribute("open", "");
      found.control.focus();
    }
  }
}

/** Turn a JSON Schema into the spec of a field. */
export function specOf(schema, required) {
  const type = [schema.type].flat()[0];
  return { type, required, label: schema.title, description: schema.description, choices: schema.enum, default: schema.default };
}

function field(name, spec, draft, changed) {
  const id = `field-${++fieldCount}`;
  const choices = spec.type === "boolean" ? [true, false] : spec.choices;
  const made = spec.type === "file" ? fileControl(draft, changed) : choices?.length ? choiceControl(spec, choices, draft) : textControl(spec, draft);
  Object.assign(made.control, { id, name });
  // An upload in a draft, or a value that the session remembers, leaves a required control empty.
  made.control.required = spec.required && !spec.remember && spec.type !== "file";
  made.control.setAttribute("aria-describedby", `${id}-hint`);
  const json = (spec.type === "array" || spec.type === "object") && t("Write it as JSON.");
  const element = h("div.field", null,
    h("label", { for: id }, spec.label ?? name, !spec.required && h("span.soft", null, ` ${t("(optional)")}`)),
    made.control, made.more,
    h("small.soft", { id: `${id}-hint` }, [spec.description, json].filter(Boolean).join(" · ")));
  return { ...made, name, element };
}

function choiceControl(spec, choices, draft) {
  const label = (value) => (typeof value === "boolean" ? (value ? t("Yes") : t("No")) : asText(value));
  const control = h("select", null,
    spec.default == null && h("option", { value: "" }, "—"),
    choices.map((each) => h("option", { value: JSON.stringify(each) }, label(each))));
  const initial = [draft, JSON.stringify(spec.default)].find((each) => [...control.options].some((option) => option.value === each));
  if (initial !== undefined) control.value = initial;
  return { control, draft: () => control.value, value: () => (control.value ? JSON.parse(control.value) : undefined) };
}

function textControl(spec, draft) {
  const isNumber = spec.type === "integer" || spec.type === "number";
  const placeholder = spec.default == null ? null : asText(spec.default);
  const control = isNumber
    ? h("input", { type: "number", step: spec.type === "number" ? "any" : 1, placeholder })
    : h("textarea", { rows: 2, placeholder });
  control.value = draft ?? "";
  return { control, draft: () => control.value, value: () => (control.value.trim() ? control.value : undefined) };
}

function fileControl(draft, changed) {
  let file = draft ?? null;
  let uploading = Promise.resolve();
  const more = h("div", { role: "status" });
  const control = h("input", { type: "file", onchange: () => (uploading = choose(control.files[0])) });

  function show() {
    fill(more, file && fileChip(file.name, () => (uploading = choose())));
    changed();
  }

  async function choose(chosen) {
    file = null;
    fill(more, chosen && t("Uploading…"));
    try {
      if (chosen) file = await upload(chosen);
      show();
    } catch (error) {
      fill(more, failure(error));
    }
    control.value = "";
  }

  fill(more, file && fileChip(file.name, () => choose()));
  return { control, more, draft: () => file, value: () => uploading.then(() => file?.id) };
}

export function fileChip(name, remove) {
  const removal = remove && button("×", remove, "quiet");
  removal?.setAttribute("aria-label", t("Remove {0}", name));
  return h("span.chip", null, h("span", null, name), removal);
}
