// Calls the service's API. Paths are relative, so the page also works under a proxy's prefix.

import { t } from "./language.js";
import { settings } from "./storage.js";

/** Who is calling: the `token`, the `user` whose data is shown, and the fields of /v1/caller. */
export const caller = { token: settings.get("token") };
/** Emits `unauthorized`, `online`, `offline`, and `changed` when a run starts or comes to rest. */
export const service = new EventTarget();

export class ApiError extends Error {
  /** `status` is 0 if the service could not be reached. */
  constructor(status, message, field) {
    super(message);
    Object.assign(this, { status, field });
  }
}

export const announce = (name) => service.dispatchEvent(new Event(name));

async function send(method, path, { query = {}, body, signal } = {}) {
  const given = Object.entries({ user: caller.user, ...query }).filter(([, value]) => value != null);
  const headers = caller.token ? { Authorization: `Bearer ${caller.token}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  let response;
  try {
    response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, { method, headers, body, signal, cache: "no-store" });
  } catch (error) {
    if (signal?.aborted) throw error;
    announce("offline");
    throw new ApiError(0, t("The service cannot be reached."));
  }
  announce("online");
  if (response.ok) return response;
  if (response.status === 401) announce("unauthorized");
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error?.message ?? `HTTP ${response.status}`, error?.param);
}

export async function call(method, path, options) {
  return (await send(method, path, options)).json();
}

export const get = (path, query) => call("GET", path, { query });
export const post = (path, body = {}) => call("POST", path, { body });

export async function getText(path, query) {
  return (await send("GET", path, { query })).text();
}

export function upload(file) {
  const body = new FormData();
  body.append("file", file);
  return call("POST", "files", { body });
}

/** Start a run that goes on if the page is closed, and return its id. */
export async function startRun(flow, inputs, session) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  const timezone = timeZone === "Etc/Unknown" ? undefined : timeZone;
  return (await post("runs", { flow: flow.name, inputs, session, timezone })).run_id;
}

/** Yield the name and data of each of a run's events. EventSource cannot send a token. */
export async function* runEvents(runId, signal) {
  const response = await send("GET", `runs/${runId}/events`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = "", read; !(read = await reader.read()).done; ) {
    const blocks = (pending + read.value).split("\n\n");
    pending = blocks.pop();
    for (const lines of blocks.map((block) => block.split("\n"))) {
      const field = (name) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (field("event")) yield [field("event"), JSON.parse(field("data"))];
    }
  }
}
