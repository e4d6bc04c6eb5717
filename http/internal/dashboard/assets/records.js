import { button, el, field, form, quiet, section, show, table } from "./dom.js";
import { plural, time } from "./format.js";
import { pageLength, partitionReader } from "./partition.js";
import { parsePlace } from "./place.js";
import { poll } from "./poll.js";
import { folded, note, visibleBytes } from "./visible.js";

const shownHeaders = 10;

function headerLines(headers) {
  const lines = () => el("div", {}, headers.map(({ name, value }) => el("div", {}, visibleBytes(name, "null"), quiet(": "), visibleBytes(value, "null"))));
  return headers.length <= shownHeaders ? lines() : folded(note(plural(headers.length, "header")), lines);
}

const columns = [
  ["Offset", "number", (r) => String(r.seq)],
  ["Time (UTC)", "", (r) => time(r.timestamp)],
  ["Key", "wide", (r) => visibleBytes(r.key, "none")],
  ["Value", "wide", (r) => visibleBytes(r.value, "tombstone")],
  ["Headers", "wide", (r) => headerLines(r.headers)],
];

const newest = (reader) => reader.newest();

// recordViewer shows one page of a partition's committed records, or follows the partition's end as a live tail.
export function recordViewer(path, leaving) {
  const [list, problem] = [el("div", {}), el("p", { class: "bad", role: "alert" })];
  const chooser = field("Partition", { type: "number", min: 0, value: 0, required: true, oninput: () => view(newest) });
  const input = chooser.querySelector("input");
  const isLive = () => live.ariaPressed === "true";

  function partition() {
    if (!input.validity.valid) throw new Error(`The partition must be a whole number from 0${input.max && ` to ${input.max}`}.`);
    return input.valueAsNumber;
  }

  // wanted is the function that reads the page that the user asked for. The poll retries it until it returns a page.
  let wanted = newest;
  let page;
  let topicId;

  function display(found) {
    page = found;
    [older.ariaDisabled, newer.ariaDisabled] = [page.from <= page.start, page.atEnd];
    const empty = page.next > page.start ? "No records here. The partition has older records." : "No records here.";
    show(list, page.records.length ? table("Records", columns, page.records) : quiet(empty));
  }

  // catchUp checks for records that have arrived since the page was read. The live tail shows them, and skips to the
  // newest records if it cannot keep up. Otherwise they enable the Newer button, or fill a page that was empty.
  async function catchUp(reader) {
    const { start, end } = await reader.bounds();
    if (end < page.next) return display(await reader.newest());
    if (page.records[0]?.seq < start) return display(await reader.from(start));
    if (end === page.next || !(page.atEnd || isLive())) return;
    const found = await reader.from(page.next);
    if (found.streamId !== page.streamId) return display(await reader.newest());
    if (found.records.length === 0) return void (page.next = found.next); // the new offsets are an open transaction, or only a marker
    if (isLive() || page.records.length === 0) {
      const records = [...page.records, ...found.records].slice(-pageLength);
      return display(isLive() && !found.atEnd ? await reader.newest() : { ...found, records, from: records[0].seq });
    }
    newer.ariaDisabled = page.atEnd = false;
  }

  function forget() {
    page = undefined;
    older.ariaDisabled = newer.ariaDisabled = true;
  }

  const outdated = () => list.hasChildNodes() || forget();
  const { restart } = poll({ signal: leaving, problem, millis: 1000, parts: [list], outdated }, async (signal) => {
    const reader = partitionReader(path, partition(), signal);
    await (page ? catchUp(reader) : wanted(reader).then(display));
  });

  // view cancels any read in progress, removes the old records, and shows the page that read returns.
  function view(read, following = false) {
    [wanted, live.ariaPressed] = [read, following];
    controls.querySelector("[role=status]").replaceChildren();
    forget();
    restart();
  }

  async function jump({ place }) {
    const now = Date.now();
    const readAt = (reader, { seq, millis }) => (millis === undefined ? reader.from(seq) : reader.since(millis));
    const bounds = await partitionReader(path, partition(), leaving).bounds().catch(() => undefined);
    // If the node does not respond, leave the jump to the poll, which shows the error and retries.
    if (!bounds) return view(async (reader) => readAt(reader, parsePlace(place, await reader.bounds(), now)));
    const { seq, millis } = parsePlace(place, bounds, now);
    view((reader) => readAt(reader, { seq, millis }));
    return millis === undefined ? `From offset ${seq}.` : `From ${time(millis)} (UTC).`;
  }

  const older = button("Older", ({ from } = page) => view((reader) => reader.before(from)));
  const newer = button("Newer", ({ next } = page) => view((reader) => reader.from(next)));
  const live = button("Live tail", () => view(newest, !isLive()));
  const controls = form(jump, chooser, field("Go to an offset or a time", { name: "place", required: true, placeholder: "120, 15m or 2026-01-31 09:00" }, true),
    el("button", {}, "Go"), older, newer, live);
  view(newest);
  return {
    node: section("Records", controls, problem, list),
    partition,
    // describe takes the topic's latest description, and resets the viewer if the topic has been recreated.
    describe({ id, partitionCount }) {
      [input.max, chooser.hidden] = [partitionCount - 1, partitionCount === 1];
      if ((topicId ?? id) !== id || (chooser.hidden && input.value !== "0")) {
        input.value = 0;
        view(newest, isLive());
      }
      topicId = id;
    },
    showEnd(index) {
      const following = isLive() && index === input.valueAsNumber;
      input.value = index;
      view(newest, following);
    },
  };
}
