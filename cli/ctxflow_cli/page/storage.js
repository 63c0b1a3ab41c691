// Keeps settings in the browser, and drafts for as long as their tab lives.

function store(area) {
  return {
    get(key) {
      try {
        return JSON.parse(window[area].getItem(`ctxflow.${key}`));
      } catch {
        return null; // The browser may forbid storage.
      }
    },
    set(key, value) {
      try {
        window[area].setItem(`ctxflow.${key}`, JSON.stringify(value));
      } catch {
        // It is forbidden or full. The page works without it.
      }
    },
    clear() {
      for (const key of Object.keys(window[area])) if (key.startsWith("ctxflow.")) window[area].removeItem(key);
    },
  };
}

export const settings = store("localStorage");
export const drafts = store("sessionStorage");
