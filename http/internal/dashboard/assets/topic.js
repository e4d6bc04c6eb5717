import { call, get, poll, segment } from "./api.js";
import { el, field, form, pager, quiet, section, show, table } from "./dom.js";
import { bytes, count, plural } from "./format.js";
import { recordViewer } from "./records.js";

const partitionColumns = [
  ["Partition", "", (p) => [String(p.partition), p.closed && quiet(" closed")]],
  ["Node", "number", (p) => String(p.nodeId ?? "none")],
  ["Start", "number", (p) => count(p.startSeq)],
  ["End", "number", (p) => count(p.nextSeq)],
  ["Size", "number", (p) => bytes(p.bytes)],
];

const configColumns = [
  ["Name", "wide", (c) => c.name],
  ["Value", "wide", (c) => (c.own ? el("strong", {}, c.value) : quiet(c.value === "9223372036854775807" ? "no limit" : c.value))],
];

export function topicPage({ title: name, signal, problem }) {
  const path = `api/${segment(name)}`;
  const [summary, partitions, settings] = [el("p", { class: "quiet" }), el("div", {}), el("div", {})];
  const viewer = recordViewer(path, signal);
  const pages = pager(0, () => refresh());
  const refresh = poll(signal, problem, 5000, async (signal) => {
    const topic = await get(`admin/contents/${segment(name)}`, { from: pages.cursor() }, signal);
    const next = topic.partitions.at(-1).partition + 1;
    pages.found(next < topic.partitionCount ? next : undefined);
    summary.textContent = `${plural(topic.partitionCount, "partition")}. ${topic.kafkaTopic ? `Its name in Kafka is ${topic.kafkaTopic}.` : "Kafka cannot spell its name, so it works over HTTP only."}`;
    viewer.allow(topic.partitionCount);
    show(partitions, table("Partitions", partitionColumns, topic.partitions));
    show(settings, topic.configs.length ? table("Settings", configColumns, topic.configs) : quiet("This token may not see them."));
  });

  async function append({ key, value }) {
    const { headers } = await call(path, {
      method: "POST", query: { partition: key ? undefined : viewer.partition() }, headers: { "Content-Type": "application/vnd.picomq.batch+json" },
      body: JSON.stringify({ records: [{ key: key || undefined, body: value }] }),
    });
    viewer.showEnd(Number(headers.get("Pico-Partition")));
    refresh();
    return `Appended at offset ${headers.get("Pico-Start-Seq")} of partition ${headers.get("Pico-Partition")}.`;
  }

  return [
    summary,
    viewer.node,
    section("Append a record", form(append,
      field("Key, which picks the partition", { name: "key" }), field("Value", { name: "value", rows: 1 }, true), el("button", { class: "primary" }, "Append"))),
    el("div", { class: "columns" }, section("Partitions", partitions, pages.node), section("Settings", settings)),
  ];
}
