import { call, get, poll, segment, token } from "./api.js";
import { el, field, form, pager, quiet, section, show, table } from "./dom.js";
import { count } from "./format.js";

const pageLength = 50;

export const topicHash = (name) => `#/topic?${new URLSearchParams({ name })}`;

export const topicLink = (name) => el("a", { href: topicHash(name) }, el("bdi", {}, name));

const isOwn = (topic) => topic.name === "/__consumer_offsets";

export const hasTopics = async (signal) => !(await get("api/", { limit: 2 }, signal)).streams.every(isOwn);

// firstSteps has the addresses of a node, or the usual ones.
export function firstSteps({ kafka = "localhost:9092", http = "http://localhost:4437" } = {}) {
  const login = token.get() ? ` -X security.protocol=${http.startsWith("https") ? "SASL_SSL" : "SASL_PLAINTEXT"} -X sasl.mechanism=SCRAM-SHA-512 -X sasl.username=ID -X sasl.password=TOKEN` : "";
  const bearer = token.get() ? " -H 'Authorization: Bearer TOKEN'" : "";
  return section("No topics yet",
    el("p", {}, "Either of these makes one, with a record in it."),
    el("pre", {}, `echo 'hello from kcat' | kcat -b ${kafka} -t greetings -P${login}`),
    http !== "" && el("pre", {}, `curl -X PUT ${http}/greetings${bearer} && curl -d 'hello from curl' ${http}/greetings${bearer}`));
}

async function create(fields) {
  const name = `/${fields.name.trim().replace(/^\//, "")}`;
  await call(`api/${/^\/[./]*$/.test(name) ? segment(name) : encodeURIComponent(name.slice(1))}`, { method: "PUT", headers: { "Pico-Partitions": fields.partitions } });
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
  const pages = pager("", () => refresh());
  const refresh = poll(signal, problem, 5000, async (signal) => {
    const { streams, has_more: more } = await get("api/", { prefix, start_after: pages.cursor(), limit: pageLength }, signal);
    pages.found(more ? streams.at(-1).name : undefined);
    show(list, streams.length ? table("Topics", columns, streams) : quiet("No topic begins so."));
    start.hidden = prefix !== "" || pages.cursor() !== "" || !streams.every(isOwn);
    if (!start.hidden) {
      show(start, firstSteps((await get("admin/nodes", {}, signal).catch(() => undefined))?.nodes.find((n) => n.state === "up")));
    }
  });
  function oninput(event) {
    prefix = event.target.value.trim();
    pages.reset();
    refresh();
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
