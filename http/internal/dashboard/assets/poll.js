import { isRefusal } from "./api.js";
import { show } from "./dom.js";
import { time } from "./format.js";
import { visible } from "./visible.js";

// A load that takes this long shows a warning, well before its requests time out.
const lateMillis = 4000;

const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// poll calls load repeatedly, millis apart, until signal aborts. It keeps going if load fails. load fills the elements in
// parts.
//
// When load is late or fails, poll puts a message in the element problem, greys out the parts, and calls outdated with the
// error. If the node rejected the request, for example because the topic was deleted, poll empties the parts instead.
//
// poll returns two functions. refresh loads at once. restart empties the parts and then loads: use it when the user asks
// for something different, so that the old contents are not mistaken for the new.
export function poll({ signal, problem, millis, parts, outdated = () => {} }, load) {
  let round;
  let loadedAt;

  const markStale = (stale) => parts.forEach((part) => part.classList.toggle("stale", stale));

  function clear() {
    loadedAt = undefined;
    parts.forEach((part) => part.replaceChildren());
    problem.replaceChildren();
    markStale(false);
  }

  function fail(error) {
    if (isRefusal(error)) clear();
    const age = loadedAt === undefined ? "" : ` The data shown is from ${time(loadedAt).slice(0, -4)} UTC.`;
    show(problem, visible(error.message.replace(/\.?$/, ".") + age));
    markStale(loadedAt !== undefined);
    outdated(error);
  }

  async function attempt(current) {
    // Do not replace a message that is already showing.
    const late = setTimeout(() => current.aborted || problem.hasChildNodes() || fail(new Error("This node is slow to respond, or has stopped.")), lateMillis);
    try {
      await load(current);
      current.throwIfAborted();
      loadedAt = Date.now();
      problem.replaceChildren();
      markStale(false);
    } catch (error) {
      if (!current.aborted) fail(error);
    }
    clearTimeout(late);
  }

  async function refresh() {
    round?.abort();
    round = new AbortController();
    const current = AbortSignal.any([signal, round.signal]);
    for (let first = true; !current.aborted; first = false) {
      if (first || !document.hidden) await attempt(current);
      await sleep(millis);
    }
  }

  // Nothing loads while the tab is hidden, so its contents are stale when the user returns to it.
  document.addEventListener("visibilitychange", () => document.hidden || (markStale(true), refresh()), { signal });
  queueMicrotask(refresh);
  return { refresh: () => void refresh(), restart: () => void (clear(), refresh()) };
}
