// Reading pages of a partition's committed records. Offsets and times are BigInts.

import { call } from "./api.js";

export const pageLength = 20;
const pageBytes = 1 << 20;
const nullLength = 0xffffffff;

// decodeRecords reads the stream API's exact format, which unlike its JSON keeps every header and its bytes in order.
function decodeRecords(buffer) {
  const view = new DataView(buffer);
  let at = 1; // after the version
  const take = (length) => (at += length) - length;
  const uint32 = () => view.getUint32(take(4));
  const list = (item) => Array.from({ length: uint32() }, item);
  function field() {
    const length = uint32();
    return length === nullLength ? null : new Uint8Array(buffer, take(length), length);
  }
  return list(() => ({
    seq: view.getBigUint64(take(8)), timestamp: view.getBigInt64(take(8)), key: field(), headers: list(() => ({ name: field(), value: field() })), value: field(),
  }));
}

// partitionReader's reads give a page: its records, the offsets from and next that it spans, the partition's start,
// whether the page is atEnd, and a streamId that changes if the topic is made again.
export function partitionReader(path, partition, signal) {
  async function read(query) {
    const { bytes, headers } = await call(path, { query: { partition, format: "exact", count: pageLength, bytes: pageBytes, ...query }, signal });
    const [records, start, next] = [decodeRecords(bytes), BigInt(headers.get("Pico-Start-Seq")), BigInt(headers.get("Pico-Next-Seq"))];
    return { records, start, next, from: records[0]?.seq ?? next, atEnd: headers.get("Pico-Up-To-Date") === "true", streamId: headers.get("Pico-Stream-Id") };
  }

  // bounds does not count as a use of the topic, as a read does.
  async function bounds() {
    const { headers } = await call(path, { method: "HEAD", query: { partition }, signal });
    return { start: BigInt(headers.get("Pico-Start-Seq")), end: BigInt(headers.get("Pico-Next-Seq")) };
  }

  // firstPageNear finds a page shortly before the last record that precedes end. Offsets may have no record, so it looks
  // ever further back, and then nearer again if it has landed far from that record.
  async function firstPageNear(end) {
    const length = BigInt(pageLength);
    for (let span = length, growth = 4n; ; ) {
      const seq = end > span ? end - span : 0n;
      const found = await read({ seq });
      if (found.from >= end && seq > found.start) {
        [end, span] = [seq, span * growth];
      } else if (end - found.next > 4n * length && found.from < end && !found.atEnd) {
        [span, growth] = [(end - seq) / 2n, 1n];
      } else {
        return { ...found, from: seq };
      }
    }
  }

  // before reads on to the end, as large records make short pages.
  async function before(end) {
    let found = await firstPageNear(end);
    const { from } = found;
    let { records } = found;
    while (found.next < end && !found.atEnd) {
      found = await read({ seq: found.next });
      records = [...records, ...found.records].slice(-2 * pageLength);
    }
    const earlier = records.filter((r) => r.seq < end);
    if (earlier.length === 0) return { ...found, from };
    const next = end < found.next ? end : found.next;
    return { ...found, records: earlier.slice(-pageLength), next, from: earlier.at(-pageLength)?.seq ?? from, atEnd: found.atEnd && next === found.next };
  }

  return {
    bounds,
    before,
    from: (seq) => read({ seq }),
    // The stream API takes a number for Unix milliseconds only within some years of now.
    since: (millis) => read({ since: millis < 10n ** 14n ? new Date(Number(millis)).toISOString() : millis }),
    newest: async () => before((await read({ seq: "now" })).next),
  };
}
