import { get, token } from "./api.js";
import { el, pager, quiet, section, show, table } from "./dom.js";
import { count, plural } from "./format.js";
import { poll } from "./poll.js";
import { topicLink } from "./topics.js";
import { visible } from "./visible.js";

// Pages are short because each group's lag needs a request of its own.
const pageLength = 20;
const offsetsPerPage = 100;
// A browser opens only six connections to a node. A request that queued for a connection would use up its deadline.
const parallelRequests = 4;

const lagOf = ({ lag, knownLag }) => (lag !== null && lag !== undefined ? count(lag) : knownLag > 0 ? `at least ${count(knownLag)}` : "unknown");

const groupColumns = [
  ["Group", "wide", (g) => el("a", { href: `#/group?${new URLSearchParams({ id: g.id })}` }, visible(g.id))],
  ["Lag", "number", lagOf],
  ["Members", "number", (g) => count(g.members?.length)],
  ["State", "", (g) => g.state],
  ["Protocol", "", (g) => g.type],
];

// describeEach fetches each group's details. If the node returns an error for a group, the group keeps its summary: the
// token may not be allowed to describe it, or it may have just been deleted.
async function describeEach(groups, signal) {
  const [described, waiting] = [[...groups], groups.entries()];
  await Promise.all(Array.from({ length: parallelRequests }, async () => {
    for (const [i, g] of waiting) {
      described[i] = await get("admin/group", { id: g.id }, signal).catch((error) => (error.status ? g : Promise.reject(error)));
    }
  }));
  return described;
}

export function groupsPage({ signal, problem }) {
  const list = el("div", {});
  const pages = pager("", () => restart());
  const { restart } = poll({ signal, problem, millis: 3000, parts: [list] }, async (signal) => {
    const { groups, hasMore } = await get("admin/groups", { after: pages.cursor(), limit: pageLength }, signal);
    const described = await describeEach(groups, signal);
    pages.found(hasMore ? groups.at(-1).id : undefined);
    const none = token.get() ? "No groups that this token may see." : "No groups yet.";
    show(list, groups.length ? table("Groups", groupColumns, described) : quiet(`${none} To create one, start a Kafka consumer with a group.id.`));
  });
  return [section("Consumer groups", list, pages.node)];
}

const memberColumns = [["Member", "wide", (m) => visible(m.instanceId ?? m.id)], ["Client", "wide", (m) => visible(m.clientId)], ["Host", "", (m) => m.host]];

const offsetColumns = [
  ["Topic", "wide", (o) => topicLink(`/${o.topic}`)],
  ["Partition", "number", (o) => String(o.partition)],
  ["Lag", "number", lagOf],
  ["Committed", "number", (o) => (o.committed === null ? quiet("none") : count(o.committed))],
  ["End", "number", (o) => count(o.nextSeq)],
];

export function groupPage({ title: id, signal, problem }) {
  const [summary, members, offsets] = [el("p", { class: "quiet" }), el("div", {}), el("div", {})];
  const pages = pager(0, () => restart());
  const { restart } = poll({ signal, problem, millis: 3000, parts: [summary, members, offsets] }, async (signal) => {
    const group = await get("admin/group", { id }, signal);
    const next = pages.cursor() + offsetsPerPage;
    const hidden = group.hiddenTopics ? " The group reads topics that this token is not allowed to see." : "";
    pages.found(next < group.offsets.length ? next : undefined);
    summary.textContent = `${group.state}, with ${plural(group.members.length, "member")} and the ${group.type} protocol. Its lag is ${lagOf(group)}.${hidden}`;
    show(members, group.members.length ? table("Members", memberColumns, group.members) : quiet("No members."));
    show(offsets, group.offsets.length
      ? table("Offsets", offsetColumns, group.offsets.slice(pages.cursor(), next))
      : quiet(hidden ? "No offsets that this token may see." : "No committed offsets, and no assigned partitions."));
  });
  return [summary, section("Members", members), section("Offsets", offsets, pages.node)];
}
