import { monthlyCost, record, samples } from "./activity.js";
import { call, get, poll } from "./api.js";
import { chart } from "./chart.js";
import { el, section, show, table } from "./dom.js";
import { count, dollars, duration, perSecond, plural, throughput } from "./format.js";
import { firstSteps, hasTopics } from "./topics.js";

function troubles(cluster, nodes, activity) {
  const found = [];
  for (const { nodeId, state, silentMs } of nodes) {
    if (state === "silent" || state === "down") {
      found.push(`Node ${nodeId} is ${state}. It was last heard ${duration(silentMs / 1000)} ago.`);
    } else if (state === "up" && activity.nodes[nodeId]?.trouble) {
      found.push(`Node ${nodeId} is not ready: ${activity.nodes[nodeId].trouble}`);
    }
  }
  if (cluster.unownedShards > 0) {
    found.push(`No node serves ${plural(cluster.unownedShards, "shard")}.`);
  }
  return found;
}

const health = (found, summary) =>
  el("section", { class: found.length ? "health ailing" : "health" },
    el("h2", { class: found.length ? "bad" : "good" }, found.length ? "Something is wrong" : "All is well"),
    found.length > 0 && el("ul", {}, found.map((line) => el("li", {}, line))),
    el("p", { class: "quiet" }, summary));

function charts(activity) {
  const charged = Object.values(activity.nodes).some((a) => a.chargeable.writes > 0);
  return [
    chart("Throughput", samples, [["Written", "written"], ["Read", "read"]], { format: throughput, least: 1024, unit: 1024 }, "On all nodes."),
    chart("Acknowledgement latency", samples, [["Median", "median"], ["99th percentile", "tail"]], { format: duration, least: 0.001 }, "The longest wait in each write to the log."),
    chart("Store requests", samples, [["Writes", "writes"], ["Reads", "reads"]], { format: perSecond, least: 1 },
      charged ? `About ${dollars(monthlyCost())} a month at S3's prices.` : "Free, as the store is not a bucket."),
  ];
}

const nodeTable = (nodes) =>
  table("Nodes", [
    ["Node", "", (n) => String(n.nodeId)],
    ["State", "", (n) => el("span", { class: { up: "good", silent: "bad", down: "bad" }[n.state] }, n.state)],
    ["Shards", "number", (n) => count(n.shards)],
    ["Slots", "number", (n) => count(n.slots)],
    ["Kafka", "", (n) => n.kafka],
    ["HTTP", "", (n) => n.http],
  ], nodes);

export function overviewPage({ signal, problem }) {
  const parts = { status: el("div", { role: "status" }), start: el("div", { hidden: true }), graphs: el("div", { class: "columns" }), members: el("div", {}) };
  poll(signal, problem, 2000, async (signal) => {
    let answers;
    try {
      answers = await Promise.all(["admin/cluster", "admin/nodes", "admin/activity"].map((path) => get(path, {}, signal)));
    } catch (error) {
      const unready = await call("ready", { signal }).then(() => undefined, (reason) => reason);
      signal.throwIfAborted();
      show(parts.status, unready && health([unready.message], ""));
      if (!unready) throw error;
      return;
    }
    const [cluster, { nodes }, activity] = answers;
    const moving = cluster.movingShards > 0 ? `, ${count(cluster.movingShards)} moving` : "";
    record(activity, (id) => nodes.some((n) => n.nodeId === id && ["up", "leaving"].includes(n.state)));
    show(parts.status, health(troubles(cluster, nodes, activity),
      `${plural(cluster.nodesUp, "node")} up. ${count(cluster.shards - cluster.unownedShards)} of ${count(cluster.shards)} shards served${moving}. Cluster ${cluster.clusterId}.`));
    show(parts.graphs, charts(activity));
    show(parts.members, section("Nodes", nodeTable(nodes)));
    parts.start.hidden = await hasTopics(signal).catch(() => true); // what is wrong is shown above
    show(parts.start, firstSteps(nodes.find((n) => n.nodeId === cluster.nodeId)));
  });
  return Object.values(parts);
}
