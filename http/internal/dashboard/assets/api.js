// The token lasts as long as the tab.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  clear: () => sessionStorage.removeItem("token"),
};

// The node gives up on a call after 10 s, so this leaves time for its own message to arrive.
const deadlineMillis = 12_000;

// keepLargeIntegers is for JSON.parse, which rounds integers beyond 2^53.
const keepLargeIntegers = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;

// receive reads a whole response. Its deadline starts afresh with each piece, so that a large record may be slow.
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
    throw new Error("This node does not answer.");
  } finally {
    clearTimeout(timer);
    signal?.throwIfAborted();
  }
}

// call returns the response, with its body as bytes, and as data if that is JSON. It throws for any status from
// 400 on, and the error then has the status.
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
    throw Object.assign(new Error(data?.message ?? data?.reason ?? `The node answered ${response.status}.`), { status: response.status });
  }
  return { data, bytes, status: response.status, headers: response.headers };
}

export const get = async (path, query, signal) => (await call(path, { query, signal })).data;

// isRefusal reports whether the node understood a request and said no, as against failing or not answering.
export const isRefusal = (error) => error.status >= 400 && error.status < 500;

// segment spells a topic's path so that the browser leaves it alone. A dot and a slash are one separator to Pico.
export function segment(path) {
  const name = path.replace(/^\//, "").replaceAll("/", ".");
  return encodeURIComponent(/^\.\.?$/.test(name) ? name.replaceAll(".", "/") : name);
}
