import { get, poll } from "./api.js";
import { el, pager, quiet, section, show, table } from "./dom.js";
import { count, plural } from "./format.js";
import { topicLink } from "./topics.js";

// The lag of each takes a request.
const pageLength = 20;
const offsetsPerPage = 100;

const lagOf = (group) => (group.offsets?.some((o) => o.lag === null) ? `at least ${count(group.lag)}` : count(group.lag));

const groupColumns = [
  ["Group", "wide", (g) => el("a", { href: `#/group?${new URLSearchParams({ id: g.id })}` }, el("bdi", {}, g.id))],
  ["Lag", "number", lagOf],
  ["Members", "number", (g) => count(g.members?.length)],
  ["State", "", (g) => g.state],
  ["Protocol", "", (g) => g.type],
];

export function groupsPage({ signal, problem }) {
  const list = el("div", {});
  const pages = pager("", () => refresh());
  const refresh = poll(signal, problem, 5000, async (signal) => {
    const { groups, hasMore } = await get("admin/groups", { after: pages.cursor(), limit: pageLength }, signal);
    const described = await Promise.all(groups.map((g) => get("admin/group", { id: g.id }, signal).catch(() => g))); // it may just have gone
    signal.throwIfAborted();
    pages.found(hasMore ? groups.at(-1).id : undefined);
    show(list, groups.length ? table("Groups", groupColumns, described) : quiet("None yet. A Kafka consumer with a group.id makes one."));
  });
  return [section("Consumer groups", list, pages.node)];
}

const memberColumns = [["Member", "wide", (m) => m.instanceId ?? m.id], ["Client", "wide", (m) => m.clientId], ["Host", "", (m) => m.host]];

const offsetColumns = [
  ["Topic", "wide", (o) => topicLink(`/${o.topic}`)],
  ["Partition", "number", (o) => String(o.partition)],
  ["Lag", "number", (o) => count(o.lag)],
  ["Committed", "number", (o) => count(o.committed)],
  ["End", "number", (o) => count(o.nextSeq)],
];

export function groupPage({ title: id, signal, problem }) {
  const [summary, members, offsets] = [el("p", { class: "quiet" }), el("div", {}), el("div", {})];
  const pages = pager(0, () => refresh());
  const refresh = poll(signal, problem, 3000, async (signal) => {
    const group = await get("admin/group", { id }, signal);
    const next = pages.cursor() + offsetsPerPage;
    pages.found(next < group.offsets.length ? next : undefined);
    summary.textContent = `${group.state}, with ${plural(group.members.length, "member")} and the ${group.type} protocol. Its lag is ${lagOf(group)}.`;
    show(members, group.members.length ? table("Members", memberColumns, group.members) : quiet("None."));
    show(offsets, group.offsets.length ? table("Offsets", offsetColumns, group.offsets.slice(pages.cursor(), next)) : quiet("None committed."));
  });
  return [summary, section("Members", members), section("Offsets", offsets, pages.node)];
}
