import { isRefusal } from "./api.js";
import { show } from "./dom.js";
import { time } from "./format.js";
import { visible } from "./visible.js";

// A load that takes this long gets a warning, well before its requests' deadline.
const lateMillis = 4000;

const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// poll calls load every so many millis until the signal, whether or not it fails. Load fills the elements in parts.
//
// While load is late or fails, the element problem says so and the parts are greyed out, and outdated is called with the
// error. A refusal, such as for a topic that has gone, empties the parts.
//
// It returns refresh, which loads at once, and restart, which empties the parts first. Restart is for when
// the user has asked for something else, which the old contents must not pass for.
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
    const age = loadedAt === undefined ? "" : ` What is shown was read at ${time(loadedAt).slice(0, -4)} UTC.`;
    show(problem, visible(error.message.replace(/\.?$/, ".") + age));
    markStale(loadedAt !== undefined);
    outdated(error);
  }

  async function attempt(current) {
    // A warning that is already up stays as it is.
    const late = setTimeout(() => current.aborted || problem.hasChildNodes() || fail(new Error("This node is slow to answer, or has stopped.")), lateMillis);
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

  // Nothing is loaded while the tab is hidden, so what it shows on its return is old.
  document.addEventListener("visibilitychange", () => document.hidden || (markStale(true), refresh()), { signal });
  queueMicrotask(refresh);
  return { refresh: () => void refresh(), restart: () => void (clear(), refresh()) };
}
