// This module reads pages of a partition's committed records. Offsets and timestamps are BigInts.

import { call } from "./api.js";

export const pageLength = 20;
const pageBytes = 1 << 20;
const nullLength = 0xffffffff;

// decodeRecords parses the HTTP API's format=exact. Unlike the JSON format, it preserves the order, repeats and bytes of
// headers.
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

// partitionReader returns functions that each read one page. A page has its records, the range of offsets that it covers
// (from, up to but not including next), the partition's start offset, atEnd if it reaches the partition's end, and a
// streamId that changes if the topic is recreated.
export function partitionReader(path, partition, signal) {
  async function read(query) {
    const { bytes, headers } = await call(path, { query: { partition, format: "exact", count: pageLength, bytes: pageBytes, ...query }, signal });
    const [records, start, next] = [decodeRecords(bytes), BigInt(headers.get("Pico-Start-Seq")), BigInt(headers.get("Pico-Next-Seq"))];
    return { records, start, next, from: records[0]?.seq ?? next, atEnd: headers.get("Pico-Up-To-Date") === "true", streamId: headers.get("Pico-Stream-Id") };
  }

  // bounds returns the partition's start and end. It uses HEAD because a read would restart the topic's Pico-TTL.
  async function bounds() {
    const { headers } = await call(path, { method: "HEAD", query: { partition }, signal });
    return { start: BigInt(headers.get("Pico-Start-Seq")), end: BigInt(headers.get("Pico-Next-Seq")) };
  }

  // firstPageNear finds a page that starts shortly before the last record below the offset end. Offsets can have gaps, so
  // it steps back by growing distances until it finds a record. If that record is far below end, it halves the distance.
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

  // before returns the last page of records below the offset end. It may need several reads, because a read of large
  // records returns fewer than a page.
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
    // The HTTP API accepts a number as Unix milliseconds only if it is within some years of now, so send a date where
    // possible.
    since: (millis) => read({ since: millis < 10n ** 14n ? new Date(Number(millis)).toISOString() : millis }),
    newest: async () => before((await read({ seq: "now" })).next),
  };
}
