// Chooses the page's language, and formats text, numbers and times in it.

import { CHINESE } from "./chinese.js";
import { settings } from "./storage.js";

export const language = settings.get("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");
export const locale = navigator.language.startsWith(language) ? navigator.language : { zh: "zh-CN", en: "en" }[language];

/** Translate an English text, and put the values in place of its {0}, {1} and so on. */
export function t(text, ...values) {
  const translated = language === "zh" && Object.hasOwn(CHINESE, text) ? CHINESE[text] : text;
  return translated.replace(/\{(\d)\}/g, (_, index) => values[index].toLocaleString(locale));
}

export function formatTime(iso) {
  return new Date(iso).toLocaleString(locale, { dateStyle: "medium", timeStyle: "short" });
}

export function formatDuration(milliseconds) {
  return milliseconds < 999.5 ? `${Math.round(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

export function runStatus(status) {
  const words = { running: t("Running"), waiting: t("Waiting"), done: t("Done"), failed: t("Failed"), interrupted: t("Stopped") };
  return words[status] ?? status;
}
