// The token is in sessionStorage, so the browser forgets it when the tab closes.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  clear: () => sessionStorage.removeItem("token"),
};

// The node times a call out after 10 s. Waiting a little longer lets the node's own error message arrive.
const deadlineMillis = 12_000;

// keepLargeIntegers is a reviver that returns integers beyond 2^53 as BigInts. JSON.parse would round them.
const keepLargeIntegers = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;

// receive reads a whole response. The deadline restarts with each chunk, so a large record may take longer than the
// deadline in total.
async function receive(url, { signal, ...options }) {
  const silence = new AbortController();
  let timer;
  function extendDeadline() {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), deadlineMillis);
  }
  try {
    extendDeadline();
    const response = await fetch(url, { ...options, cache: "no-store", signal: AbortSignal.any([signal, silence.signal].filter(Boolean)) });
    const watched = response.body?.pipeThrough(new TransformStream({ transform: (piece, out) => (extendDeadline(), out.enqueue(piece)) }));
    return { response, bytes: await new Response(watched).arrayBuffer() };
  } catch {
    throw new Error("This node is not responding.");
  } finally {
    clearTimeout(timer);
    signal?.throwIfAborted();
  }
}

// call makes a request, and returns the response's status, headers and body. The body is in bytes, and also parsed in data
// if it is JSON. For a status of 400 or more, call throws an error that has a status field.
export async function call(path, { query = {}, method = "GET", headers = {}, body, signal } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined && value !== ""));
  const authorization = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const { response, bytes } = await receive(search.size ? `${path}?${search}` : path, { method, body, signal, headers: { ...headers, ...authorization } });
  const isJSON = bytes.byteLength > 0 && response.headers.get("Content-Type")?.startsWith("application/json");
  const data = isJSON ? JSON.parse(new TextDecoder().decode(bytes), keepLargeIntegers) : undefined;
  if (response.status === 401) {
    dispatchEvent(new Event("unauthenticated"));
  }
  if (!response.ok) {
    throw Object.assign(new Error(data?.message ?? data?.reason ?? `The node responded with status ${response.status}.`), { status: response.status });
  }
  return { data, bytes, status: response.status, headers: response.headers };
}

export const get = async (path, query, signal) => (await call(path, { query, signal })).data;

// isRefusal reports whether the node rejected the request with a 4xx, rather than failing or not responding.
export const isRefusal = (error) => error.status >= 400 && error.status < 500;

// segment encodes a topic's name as one URL path segment that the browser will not normalize. Pico treats a dot and a
// slash as the same separator, so slashes become dots. The names . and .. are sent as encoded slashes instead.
export function segment(path) {
  const name = path.replace(/^\//, "").replaceAll("/", ".");
  return encodeURIComponent(/^\.\.?$/.test(name) ? name.replaceAll(".", "/") : name);
}
