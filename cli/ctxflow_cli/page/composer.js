// The box in which a message is written, with its attachments and the flow's other inputs.

import { upload } from "./api.js";
import { attempt, button, failure, fill, h, onEnter } from "./dom.js";
import { Fields, fileChip } from "./fields.js";
import { t } from "./language.js";
import { drafts } from "./storage.js";

const ATTACHABLE = "image/png,image/jpeg,image/gif,image/webp,application/pdf";

export class Composer {
  #flow;
  #draftKey;
  #files;
  #fields;
  #uploading = Promise.resolve();
  #isRunning = false;
  #errors = h("div");
  #chips = h("div.chips", { role: "status" });
  #text = h("textarea", { rows: 1, "aria-label": t("Message") });
  #send = h("button.primary", null, t("Send"));
  #stop;

  /** `onSend` takes the inputs, the message and the files' names. The draft is kept until it succeeds. */
  constructor(flow, draftKey, onSend, onStop) {
    const draft = drafts.get(draftKey) ?? {};
    const own = [flow.conversation_input, ...flow.attached_inputs];
    const others = Object.entries(flow.inputs).filter(([name]) => !own.includes(name));
    this.#flow = flow;
    this.#draftKey = draftKey;
    this.#files = draft.files ?? [];
    this.#fields = new Fields(Object.fromEntries(others), draft.fields, () => this.#keep());
    this.#text.value = draft.text ?? "";
    this.#stop = button(t("Stop"), () => (onStop(), this.focus()));
    const picker = h("input", { type: "file", hidden: true, multiple: flow.attached_inputs.length > 1, accept: ATTACHABLE });
    picker.addEventListener("change", () => (this.#attach([...picker.files]), (picker.value = "")));
    const takesFiles = flow.attached_inputs.length > 0;
    const options = h("details.options", { open: others.some(([, spec]) => spec.required) }, h("summary", null, t("Options")), this.#fields.element);
    options.addEventListener("invalid", () => (options.open = true), true);
    this.element = h("form.composer", { onsubmit: (event) => this.#submit(event, onSend) },
      this.#errors, others.length > 0 && options, this.#chips,
      h("div.box", null, this.#text, takesFiles && [picker, button(t("Attach"), () => picker.click(), "quiet")], this.#send, this.#stop));
    this.#text.addEventListener("input", () => this.#keep());
    onEnter(this.#text, () => this.element.requestSubmit());
    if (takesFiles) this.#acceptDroppedFiles();
    this.#drawFiles();
    this.setState(false, false);
  }

  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.#text.focus(); // It would open a touch keyboard.
  }

  setState(isRunning, isAnswering) {
    this.#text.placeholder = isAnswering ? t("Answer the question above") : t("Write a message");
    this.#isRunning = this.#send.hidden = isRunning;
    this.#stop.hidden = !isRunning;
  }

  /** Keep the draft under another key from now on, as when a new chat gets its session. */
  moveDraft(key) {
    drafts.set(this.#draftKey, null);
    this.#draftKey = key;
    this.#keep();
  }

  #keep() {
    drafts.set(this.#draftKey, { text: this.#text.value, files: this.#files, fields: this.#fields.draft });
  }

  #submit(event, onSend) {
    event.preventDefault();
    const message = this.#text.value;
    if (this.#isRunning || !(message.trim() || this.#files.length)) return;
    attempt(this.element, this.#errors, async () => {
      if (!message.trim()) throw new Error(t("Write a message to go with the attachment."));
      await this.#uploading;
      const attached = this.#files.map((file, index) => [this.#flow.attached_inputs[index], file.id]);
      const inputs = { ...(await this.#fields.values()), ...Object.fromEntries(attached), [this.#flow.conversation_input]: message };
      try {
        await onSend(inputs, message, this.#files.map((file) => file.name));
      } catch (error) {
        this.#fields.blame(error);
        throw error;
      }
      if (this.#text.value.startsWith(message)) this.#text.value = this.#text.value.slice(message.length);
      this.#setFiles([]);
      this.focus();
    });
  }

  #acceptDroppedFiles() {
    const take = (event, { files }) => files.length > 0 && (event.preventDefault(), this.#attach([...files]));
    // A spreadsheet or a word processor copies its text together with a picture of it.
    this.#text.addEventListener("paste", (event) => event.clipboardData.getData("text") || take(event, event.clipboardData));
    this.element.addEventListener("drop", (event) => take(event, event.dataTransfer));
    this.element.addEventListener("dragover", (event) => event.preventDefault());
  }

  #attach(chosen) {
    const most = this.#flow.attached_inputs.length;
    fill(this.#errors);
    this.#uploading = this.#uploading.then(async () => {
      try {
        for (const file of chosen) {
          if (!ATTACHABLE.split(",").includes(file.type)) throw new Error(t("{0} is not a picture or a PDF.", file.name));
          if (this.#files.length === most) throw new Error(t("The limit on attachments is {0} for each message. Remove one first.", most));
          this.#chips.append(fileChip(t("Uploading…")));
          const uploaded = await upload(file);
          this.#setFiles([...this.#files, uploaded]);
        }
      } catch (error) {
        fill(this.#errors, failure(error));
        this.#drawFiles();
      }
    });
  }

  #setFiles(files) {
    this.#files = files;
    this.#drawFiles();
    this.#keep();
  }

  #drawFiles() {
    const remove = (file) => (this.#setFiles(this.#files.filter((each) => each !== file)), this.focus());
    fill(this.#chips, this.#files.map((file) => fileChip(file.name, () => remove(file))));
  }
}
