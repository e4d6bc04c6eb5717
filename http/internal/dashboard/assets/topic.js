import { get, isRefusal, segment } from "./api.js";
import { appendForm } from "./append.js";
import { el, pager, quiet, section, show, table } from "./dom.js";
import { bytes, count, plural } from "./format.js";
import { poll } from "./poll.js";
import { recordViewer } from "./records.js";
import { visible } from "./visible.js";

const partitionColumns = [
  ["Partition", "", (p) => [String(p.partition), p.closed && quiet(" closed")]],
  ["Node", "number", (p) => String(p.nodeId ?? "none")],
  ["Start", "number", (p) => count(p.startSeq)],
  ["End", "number", (p) => count(p.nextSeq)],
  ["Size", "number", (p) => `${p.bytesMayLag ? "at least " : ""}${bytes(p.bytes)}`],
];

const configColumns = [
  ["Name", "wide", (c) => c.name],
  ["Value", "wide", (c) => (c.own ? el("strong", {}, visible(c.value)) : quiet(c.value === "9223372036854775807" ? "no limit" : c.value))],
];

export function topicPage({ title: name, signal, problem }) {
  const path = `api/${segment(name)}`;
  const [summary, partitions, settings] = [el("p", { class: "quiet" }), el("div", {}), el("div", {})];
  const viewer = recordViewer(path, signal);
  const pages = pager(0, () => restart());
  // A recreated topic may have fewer partitions, so go back to the first page.
  const outdated = (error) => isRefusal(error) && pages.reset();
  const { refresh, restart } = poll({ signal, problem, millis: 3000, parts: [summary, partitions, settings], outdated }, async (signal) => {
    const topic = await get(`admin/contents/${segment(name)}`, { from: pages.cursor() }, signal);
    const next = topic.partitions.at(-1).partition + 1;
    pages.found(next < topic.partitionCount ? next : undefined);
    summary.textContent = `${plural(topic.partitionCount, "partition")}. ${topic.kafkaTopic ? `Its name in Kafka is ${topic.kafkaTopic}.` : "Its name is not a valid Kafka topic name, so it works over HTTP only."}`;
    viewer.describe(topic);
    show(partitions, table("Partitions", partitionColumns, topic.partitions));
    show(settings, topic.configs.length ? table("Settings", configColumns, topic.configs) : quiet("This token is not allowed to see the topic's settings."));
  });

  function appended(partition) {
    viewer.showEnd(partition);
    refresh();
  }

  return [
    summary,
    viewer.node,
    section("Append a record", appendForm(path, viewer.partition, appended)),
    el("div", { class: "columns" }, section("Partitions", partitions, pages.node), section("Settings", settings)),
  ];
}
