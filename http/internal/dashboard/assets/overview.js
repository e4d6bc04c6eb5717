import { monthlyCost, record, samples } from "./activity.js";
import { call, get, isRefusal } from "./api.js";
import { chart } from "./chart.js";
import { el, quiet, section, show, table } from "./dom.js";
import { count, dollars, duration, perSecond, plural, throughput } from "./format.js";
import { poll } from "./poll.js";
import { firstSteps, hasTopics } from "./topics.js";
import { visible } from "./visible.js";

const expectedStates = ["up", "leaving", "left"];

// stateOf doubts a node that is listed as up. The list is the last that this node could read, and while
// it cannot reach the database it has no activity but its own.
function stateOf({ nodeId, state }, activity) {
  if (state !== "up") return state;
  if (!activity.nodes[nodeId]) return "unknown";
  return activity.nodes[nodeId].trouble ? "in trouble" : state;
}

function troubles(cluster, nodes, activity) {
  const found = [];
  for (const { nodeId, state, silentMs } of nodes) {
    if (state === "in trouble") {
      found.push(`Node ${nodeId} is in trouble: ${activity.nodes[nodeId].trouble}`);
    } else if (state === "unknown") {
      found.push(`This node has no news of node ${nodeId}.`);
    } else if (!expectedStates.includes(state)) {
      found.push(`Node ${nodeId} is ${state}. It was last heard ${duration(silentMs / 1000)} ago.`);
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
  return [
    chart("Throughput", samples, [["Written", "written"], ["Read", "read"]], { format: throughput, isCurrent, least: 1024, unit: 1024 }, "On all nodes."),
    chart("Acknowledgement latency", samples, [["Median", "median"], ["99th percentile", "tail"]], { format: duration, isCurrent, least: 0.001 }, "The longest wait in each write to the log."),
    chart("Store requests", samples, [["Writes", "writes"], ["Reads", "reads"]], { format: perSecond, isCurrent, least: 1 },
      charged ? `About ${dollars(monthlyCost())} a month at S3's prices.` : "Free, as the store is not a bucket."),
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

  // outdated takes back every claim about the present.
  function outdated(error) {
    start.hidden = true;
    show(status, isRefusal(error)
      ? quiet("The overview takes a token that may describe the cluster, such as one with --allow monitor. Topics and Groups show what this token may see.")
      : health(["The state of the cluster is unknown until this node answers."], ""));
    if (last && !isRefusal(error)) {
      show(graphs, charts(last.activity, false));
      show(members, section("Nodes", nodeTable(last.nodes.map((n) => ({ ...n, state: "unknown" })))));
    }
  }

  poll({ signal, problem, millis: 2000, parts: [graphs, members], outdated }, async (signal) => {
    const [cluster, listed, activity] = await Promise.all(["admin/cluster", "admin/nodes", "admin/activity"].map((path) => get(path, {}, signal)))
      .catch(async (error) => {
        if (error.status === 503) await call("ready", { signal }); // it throws with the step of the start
        throw error;
      });
    const nodes = listed.nodes.map((n) => ({ ...n, state: stateOf(n, activity) }));
    const found = troubles(cluster, nodes, activity);
    const moving = cluster.movingShards > 0 ? `, ${count(cluster.movingShards)} moving` : "";
    // A node in trouble may be slow to list topics, and the trouble matters more.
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
