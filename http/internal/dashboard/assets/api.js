// The token lasts as long as the tab.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  clear: () => sessionStorage.removeItem("token"),
};

// call returns the response, with its JSON as data. Any status from 400 on is thrown.
export async function call(path, { query = {}, method = "GET", headers = {}, body, signal } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined && value !== ""));
  const authorization = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(search.size ? `${path}?${search}` : path, { method, body, signal, headers: { ...headers, ...authorization } }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("This node does not answer.");
  });
  const data = response.headers.get("Content-Type")?.startsWith("application/json") ? await response.json() : undefined;
  if (response.status === 401) {
    dispatchEvent(new Event("unauthenticated"));
  }
  if (!response.ok) {
    throw new Error(data?.message ?? data?.reason ?? `The node answered ${response.status}.`);
  }
  return { data, status: response.status, headers: response.headers };
}

export const get = async (path, query, signal) => (await call(path, { query, signal })).data;

// segment spells a topic's path so that the browser leaves it alone. A dot and a slash are one separator to Pico.
export function segment(path) {
  const name = path.replace(/^\//, "").replaceAll("/", ".");
  return encodeURIComponent(/^\.\.?$/.test(name) ? name.replaceAll(".", "/") : name);
}

export const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// poll calls load now and then until the signal, and shows its failure in problem. It returns what starts it afresh.
export function poll(signal, problem, millis, load) {
  let round;
  async function refresh() {
    round?.abort();
    round = new AbortController();
    const current = AbortSignal.any([signal, round.signal]);
    for (let first = true; !current.aborted; first = false) {
      try {
        if (first || !document.hidden) await load(current);
        problem.textContent = "";
      } catch (error) {
        if (!current.aborted) problem.textContent = error.message;
      }
      await sleep(millis);
    }
  }
  queueMicrotask(refresh);
  return () => void refresh();
}
