// Signs in with a token, and shows who the page acts for and in which language.

import { caller, get } from "./api.js";
import { attempt, button, h } from "./dom.js";
import { language, t } from "./language.js";
import { drafts, settings } from "./storage.js";

const DEFAULT_USER = "local"; // The command line has the same one.

/** Ask what the token allows. One that is not limited to a user acts for the name last chosen. */
export async function identify() {
  caller.user = null;
  const found = await get("caller");
  const prefix = found.tenant ? `${found.tenant}/` : "";
  const name = settings.get("user") ?? DEFAULT_USER;
  Object.assign(caller, found, { user: found.user ?? prefix + name, chosenName: found.user ? null : name });
}

export function signInForm(onSignedIn) {
  const token = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const errors = h("div");

  async function signIn() {
    caller.token = token.value.trim();
    const invalid = new Error(t("This token is not valid."));
    if (!/^[!-~]+$/.test(caller.token)) throw invalid;
    await identify().catch((error) => Promise.reject(error.status === 401 ? invalid : error));
    settings.set("token", caller.token);
    onSignedIn();
  }

  const form = h("form.card", { onsubmit: (event) => (event.preventDefault(), attempt(form, errors, signIn)) },
    h("h1", null, "ctxflow"),
    h("div.field", null, h("label", { for: "token" }, t("Token")), token, h("small.soft", null, t("Whoever runs this service can give you one."))),
    errors, h("div.actions", null, h("button.primary", null, t("Sign in")), languageButton()));
  setTimeout(() => token.focus());
  return h("main.sign-in", null, form);
}

export function accountFooter() {
  const name = h("input", { "aria-label": t("User"), value: caller.chosenName, maxlength: 100, autocomplete: "off" });
  name.addEventListener("change", () => restart(() => settings.set("user", name.value.trim() || null)));
  const signOut = () => restart(() => (settings.set("token", null), drafts.clear()));
  return h("footer", null,
    h("label.user", null, h("span.soft", null, t("User")), caller.chosenName ? name : h("span", null, caller.user)),
    h("div.actions", null, languageButton(), caller.token && button(t("Sign out"), signOut, "quiet"), h("a", { href: "docs" }, "API")));
}

function languageButton() {
  const other = language === "zh" ? "en" : "zh";
  const change = () => (settings.set("language", other), location.reload());
  return h("button.quiet", { type: "button", lang: other, onclick: change }, other === "zh" ? "中文" : "English");
}

/** Load the page anew as another user, who must not land in this one's session. */
function restart(change) {
  change();
  history.replaceState(null, "", location.pathname);
  location.reload();
}
