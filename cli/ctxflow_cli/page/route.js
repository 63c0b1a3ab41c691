// Keeps the current view, flow, session and run in the address, so that a reload returns to them.

export const currentRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function link(route) {
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;
}

/** Change the address without showing the view anew. */
export const replaceRoute = (route) => history.replaceState(null, "", link(route));

/** Return the address at which a run of a served flow is shown. */
export function linkToRun(flow, run) {
  const isChat = flow.conversation_input && run.session;
  return link({ flow: flow.name, ...(isChat ? { session: run.session } : { run: run.run_id }) });
}
