import { monthlyCost, record, samples } from "./activity.js";
import { call, get, isRefusal } from "./api.js";
import { chart } from "./chart.js";
import { el, quiet, section, show, table } from "./dom.js";
import { count, dollars, duration, perSecond, plural, throughput } from "./format.js";
import { poll } from "./poll.js";
import { firstSteps, hasTopics } from "./topics.js";
import { visible } from "./visible.js";

const expectedStates = ["up", "leaving", "left"];

// stateOf checks a node's listed state of up against its activity. The list may be out of date, because it is the last one
// that the responding node could read from the database. While that node cannot reach the database, it reports only its
// own activity, so the other nodes are shown as unknown.
function stateOf({ nodeId, state }, activity) {
  if (state !== "up") return state;
  if (!activity.nodes[nodeId]) return "unknown";
  return activity.nodes[nodeId].trouble ? "not ready" : state;
}

function problems(cluster, nodes, activity) {
  const found = [];
  for (const { nodeId, state, silentMs } of nodes) {
    if (state === "not ready") {
      found.push(`Node ${nodeId} is not ready: ${activity.nodes[nodeId].trouble}`);
    } else if (state === "unknown") {
      found.push(`This node cannot tell the state of node ${nodeId}.`);
    } else if (!expectedStates.includes(state)) {
      found.push(`Node ${nodeId} is ${state}. Its last heartbeat was ${duration(silentMs / 1000)} ago.`);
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
    found.length > 0 && el("ul", {}, found.map((line) => el("li", {}, visible(line)))),
    el("p", { class: "quiet" }, summary));

function charts(activity, isCurrent) {
  const charged = Object.values(activity.nodes).some((a) => a.chargeable.writes > 0);
  const hasLanes = Object.values(activity.nodes).some((a) => a.inlineBudget > 0);
  return [
    chart("Throughput", samples, [["Written", "written"], ["Read", "read"]], { format: throughput, isCurrent, least: 1024, unit: 1024 }, "The total for all nodes."),
    chart("Acknowledgement latency", samples, [["Median", "median"], ["99th percentile", "tail"]], { format: duration, isCurrent, least: 0.001 }, "For each write to the write-ahead log, the longest that any of its appends waited."),
    chart("Store requests", samples, [["Writes", "writes"], ["Reads", "reads"]], { format: perSecond, isCurrent, least: 1 },
      charged ? `About ${dollars(monthlyCost())} a month at S3's prices.` : "These requests are free, because the store is not a bucket."),
    hasLanes && chart("Lanes of the log", samples, [["Through Postgres", "inline"], ["Staged in the bucket", "staged"]], { format: throughput, isCurrent, least: 1024, unit: 1024 },
      "Writes go through Postgres, within --wal-budget. Heavy producers, and whatever exceeds the budget, go by the bucket."),
    (hasLanes || samples.some((s) => s.lag > 0)) && chart("Bucket lag", samples, [["Furthest behind", "lag"]], { format: duration, isCurrent, least: 5 },
      "The age of the oldest acknowledged record that is not yet in the bucket. Up to 5 s is normal. At 30 s the node stops acknowledging."),
  ];
}

const nodeTable = (nodes) =>
  table("Nodes", [
    ["Node", "", (n) => String(n.nodeId)],
    ["State", "", (n) => el("span", { class: n.state === "up" ? "good" : !expectedStates.includes(n.state) && "bad" }, n.state)],
    ["Shards", "number", (n) => count(n.shards)],
    ["Slots", "number", (n) => count(n.slots)],
    ["Kafka", "", (n) => n.kafka],
    ["HTTP", "", (n) => n.http || n.ds],
  ], nodes);

export function overviewPage({ signal, problem }) {
  const [status, start, graphs, members] = [el("div", { role: "status" }), el("div", { hidden: true }), el("div", { class: "columns" }), el("div", {})];
  let last;

  // outdated runs when a refresh fails. It replaces everything that claims to show the cluster's current state.
  function outdated(error) {
    start.hidden = true;
    show(status, isRefusal(error)
      ? quiet("The overview needs a token that may describe the cluster, such as one issued with --allow monitor. With this token you can still use the Topics and Groups pages.")
      : health(["The state of the cluster is unknown until this node responds."], ""));
    if (last && !isRefusal(error)) {
      show(graphs, charts(last.activity, false));
      show(members, section("Nodes", nodeTable(last.nodes.map((n) => ({ ...n, state: "unknown" })))));
    }
  }

  poll({ signal, problem, millis: 2000, parts: [graphs, members], outdated }, async (signal) => {
    const [cluster, listed, activity] = await Promise.all(["admin/cluster", "admin/nodes", "admin/activity"].map((path) => get(path, {}, signal)))
      .catch(async (error) => {
        if (error.status === 503) await call("ready", { signal }); // throws an error that names the node's start-up step
        throw error;
      });
    const nodes = listed.nodes.map((n) => ({ ...n, state: stateOf(n, activity) }));
    const found = problems(cluster, nodes, activity);
    const moving = cluster.movingShards > 0 ? `, ${count(cluster.movingShards)} moving` : "";
    // An unhealthy node may be slow to list topics, and showing its problems matters more.
    const isEmpty = found.length === 0 && !(await hasTopics(signal));
    last = { nodes, activity };
    record(activity, (id) => listed.nodes.some((n) => n.nodeId === id && ["up", "leaving"].includes(n.state)));
    show(status, health(found, `${plural(nodes.filter((n) => n.state === "up").length, "node")} up. ` +
      `${count(cluster.shards - cluster.unownedShards)} of ${count(cluster.shards)} shards served${moving}. Cluster ${cluster.clusterId}.`));
    show(graphs, charts(activity, true));
    show(members, section("Nodes", nodeTable(nodes)));
    show(start, firstSteps(nodes.find((n) => n.nodeId === cluster.nodeId)));
    start.hidden = !isEmpty;
  });
  return [status, start, graphs, members];
}
