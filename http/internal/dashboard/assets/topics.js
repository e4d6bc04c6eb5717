import { call, get, isRefusal, segment, token } from "./api.js";
import { el, field, form, pager, quiet, section, show, table } from "./dom.js";
import { count } from "./format.js";
import { poll } from "./poll.js";
import { visible } from "./visible.js";

const pageLength = 50;

export const topicHash = (name) => `#/topic?${new URLSearchParams({ name })}`;

export const topicLink = (name) => el("a", { href: topicHash(name) }, visible(name));

const isOwn = (topic) => topic.name === "/__consumer_offsets";

export const hasTopics = async (signal) => !(await get("api/", { limit: 2 }, signal)).streams.every(isOwn);

// firstSteps is shown when there are no topics. It suggests commands only if it is given a node, because they need the
// node's addresses, and not every token may see those.
export function firstSteps(node) {
  const title = token.get() ? "No topics that this token may see" : "No topics yet";
  if (!node) return section(title, token.get() ? el("p", {}, "There may be topics that this token is not allowed to see.") : undefined);
  const [kafka, http] = [node.kafka, node.http || node.ds];
  const login = token.get() ? ` -X security.protocol=${http.startsWith("https") ? "SASL_SSL" : "SASL_PLAINTEXT"} -X sasl.mechanism=SCRAM-SHA-512 -X sasl.username=ID -X sasl.password=TOKEN` : "";
  const bearer = token.get() ? " -H 'Authorization: Bearer TOKEN'" : "";
  const options = node.http ? bearer : `${bearer} -H 'Content-Type: text/plain'`; // in Durable Streams an append must have the stream's content type
  return section(title,
    el("p", {}, "Run either of these commands to create a topic with one record in it."),
    el("pre", {}, `echo 'hello from kcat' | kcat -b ${kafka} -t greetings -P${login}`),
    el("pre", {}, `curl -X PUT ${http}/greetings${options} && curl -d 'hello from curl' ${http}/greetings${options}`));
}

async function create(fields) {
  const name = `/${fields.name.trim().replace(/^\//, "")}`;
  const path = `api/${/^\/[./]*$/.test(name) ? segment(name) : encodeURIComponent(name.slice(1))}`;
  const { status } = await call(path, { method: "PUT", headers: { "Pico-Partitions": Number(fields.partitions) } }).catch((error) => {
    throw error.status ? error : new Error(`${error.message} The topic may have been created.`);
  });
  if (status !== 201) throw new Error(`${name} already exists, so nothing was created.`);
  location.hash = topicHash(name);
}

const columns = [
  ["Name", "wide", (t) => topicLink(t.name)],
  ["Partitions", "number", (t) => count(t.partitions)],
  ["Start", "number", (t) => count(t.start_seq)],
  ["End", "number", (t) => count(t.next_seq)],
  ["Notes", "", (t) => quiet([isOwn(t) && "internal", t.closed && "closed", (t.ttl || t.expires_at) && "expires"].filter(Boolean).join(", "))],
];

export function topicsPage({ signal, problem }) {
  const [list, start] = [el("div", {}), el("div", { hidden: true })];
  let prefix = "";
  const pages = pager("", () => restart());
  const { restart } = poll({ signal, problem, millis: 3000, parts: [list, start] }, async (signal) => {
    const { streams, has_more: more } = await get("api/", { prefix, start_after: pages.cursor(), limit: pageLength }, signal);
    pages.found(more ? streams.at(-1).name : undefined);
    show(list, streams.length ? table("Topics", columns, streams) : quiet(prefix ? "No topic's name begins with that." : "No topics."));
    start.hidden = prefix !== "" || pages.cursor() !== "" || !streams.every(isOwn);
    if (!start.hidden) {
      const { nodes } = await get("admin/nodes", {}, signal).catch((error) => (isRefusal(error) ? { nodes: [] } : Promise.reject(error)));
      show(start, firstSteps(nodes.find((n) => n.state === "up")));
    }
  });
  function oninput(event) {
    prefix = event.target.value.trim();
    pages.reset();
    restart();
  }
  return [
    start,
    section("Create a topic", form(create,
      field("Name", { name: "name", required: true, pattern: ".*[^\\s\\/].*", placeholder: "orders" }, true),
      field("Partitions", { name: "partitions", type: "number", min: 1, max: 10000, value: 1, required: true }),
      el("button", { class: "primary" }, "Create"))),
    section("All topics", field("Names that begin with", { type: "search", oninput }), list, pages.node),
  ];
}
