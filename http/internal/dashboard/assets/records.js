import { call, sleep } from "./api.js";
import { button, el, field, form, quiet, section, show, table } from "./dom.js";
import { time } from "./format.js";

const pageLength = 20;
const pageBytes = 1 << 20;
const shownCharacters = 300;

// data shows a key or a value: text as it is, and other bytes in base64.
function data(text, base64, absent) {
  const content = text ?? base64;
  if (content === undefined || content === null || content === "") {
    return quiet(content === "" ? "empty" : absent);
  }
  const parts = (shown) => [base64 !== undefined && quiet("base64 "), el("span", { class: "data" }, shown)];
  if (content.length <= shownCharacters) return parts(content);
  return el("details", {}, el("summary", {}, parts(`${content.slice(0, shownCharacters / 3)}…`)), parts(content));
}

const headerLines = (r) => [
  ...Object.entries(r.headers ?? {}).map(([name, value]) => `${name}: ${value}`),
  ...Object.entries(r.headers_b64 ?? {}).map(([name, value]) => `${name}: base64 ${value}`),
];

const columns = [
  ["Offset", "number", (r) => String(r.seq)],
  ["Time (UTC)", "", (r) => time(r.timestamp)],
  ["Key", "wide", (r) => data(r.key, r.key_b64, "none")],
  ["Value", "wide", (r) => data(r.body, r.body_b64, "tombstone")],
  ["Headers", "wide", (r) => data(headerLines(r).join("\n") || null, undefined, "")],
];

// recordViewer shows a page of one partition's committed records, or follows its end.
export function recordViewer(path, leaving) {
  const [list, problem] = [el("div", {}), el("p", { class: "bad", role: "alert" })];
  const chooser = field("Partition", { type: "number", min: 0, value: 0, onchange: () => view(showNewest) });
  const input = chooser.querySelector("input");
  const partition = () => Number(input.value);
  let page = { records: [], start: 0, from: 0, next: 0, atEnd: true };
  let viewing;

  async function read(query, signal) {
    const { data: records = [], headers } = await call(path, { query: { partition: partition(), count: pageLength, bytes: pageBytes, ...query }, signal });
    const [start, next] = [Number(headers.get("Pico-Start-Seq")), Number(headers.get("Pico-Next-Seq"))];
    return { records, start, next, from: records[0]?.seq ?? next, atEnd: headers.get("Pico-Up-To-Date") === "true", closed: headers.get("Pico-Closed") === "true" };
  }

  // readBefore looks ever further back, as offsets may have no record, and then on to the end, as large records make short pages.
  async function readBefore(end, signal) {
    for (let span = pageLength; ; span *= 4) {
      const seq = Math.max(end - span, 0);
      let found = await read({ seq }, signal);
      if (found.from >= end && seq > found.start) continue;
      let { records } = found;
      while (found.next < end && !found.atEnd) {
        found = await read({ seq: found.next }, signal);
        records = [...records, ...found.records].slice(-2 * pageLength);
      }
      const before = records.filter((r) => r.seq < end);
      if (before.length === 0) return { ...found, from: seq };
      const next = Math.min(end, found.next);
      return { ...found, records: before.slice(-pageLength), next, from: before.at(-pageLength)?.seq ?? seq, atEnd: found.atEnd && next === found.next };
    }
  }

  function display(found) {
    page = found;
    [older.ariaDisabled, newer.ariaDisabled] = [page.from <= page.start, page.atEnd];
    show(list, page.records.length ? table("Records", columns, page.records) : quiet("No records here."));
  }

  async function showNewest(signal) {
    display(await readBefore((await read({ seq: "now" }, signal)).next, signal));
  }

  // follow skips ahead if it cannot keep up.
  async function follow(signal) {
    for (let behind = true; !signal.aborted; await sleep(500)) {
      try {
        if (behind) await showNewest(signal);
        if (page.closed) return;
        const found = await read({ seq: page.next, live: "long-poll" }, signal);
        const records = [...page.records, ...found.records].slice(-pageLength);
        if (found.records.length) display({ ...found, records, from: records[0].seq });
        [behind, problem.textContent] = [found.records.length > 0 && !found.atEnd, ""];
      } catch (error) {
        [behind, problem.textContent] = [true, signal.aborted ? "" : error.message];
      }
    }
  }

  // view ends whatever was under way.
  function view(load) {
    viewing?.abort();
    viewing = new AbortController();
    const signal = AbortSignal.any([leaving, viewing.signal]);
    [live.ariaPressed, problem.textContent] = [load === follow, ""];
    return load(signal).catch((error) => void (signal.aborted || (problem.textContent = error.message)));
  }

  const jump = ({ place }) => view(async (signal) => display(await read(/^\d+$/.test(place.trim()) ? { seq: place.trim() } : { since: place.trim() }, signal)));
  const older = button("Older", () => view(async (signal) => display(await readBefore(page.from, signal))));
  const newer = button("Newer", () => view(async (signal) => display(await read({ seq: page.next }, signal))));
  const live = button("Live tail", () => view(live.ariaPressed === "true" ? showNewest : follow));
  view(showNewest);
  return {
    node: section("Records",
      form(jump, chooser, field("Go to an offset or a time", { name: "place", required: true, placeholder: "120, 15m or 2026-01-31T09:00:00Z" }, true),
        el("button", {}, "Go"), older, newer, live),
      problem, list),
    partition,
    allow: (partitions) => ([input.max, chooser.hidden] = [partitions - 1, partitions === 1]),
    showEnd(index) {
      if (live.ariaPressed === "true" && index === partition()) return;
      input.value = index;
      view(showNewest);
    },
  };
}
