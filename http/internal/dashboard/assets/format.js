const unknown = "–";

export const count = (n) => (n === null || n === undefined ? unknown : n.toLocaleString("en"));

export const plural = (n, thing) => `${count(n)} ${thing}${n === 1 ? "" : "s"}`;

const rounded = (n) => (n >= 100 ? Math.round(n) : Number(n.toPrecision(n >= 1 ? 3 : 2))).toLocaleString("en", { maximumFractionDigits: 3 });

export function bytes(n) {
  if (n === null) return unknown;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${rounded(n / 1024 ** power)} ${units[power]}`;
}

export const perSecond = (n) => (n === null ? unknown : `${rounded(n)}/s`);

export const throughput = (n) => (n === null ? unknown : `${bytes(n)}/s`);

export const duration = (seconds) => (seconds === null ? unknown : seconds < 1 ? `${rounded(seconds * 1000)} ms` : `${rounded(seconds)} s`);

export const dollars = (n) => n.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: n < 100 ? 2 : 0 });

// time formats Unix milliseconds, given as a Number or a BigInt. A producer can put any number in a record's timestamp, so
// the value may be outside the range of a Date. Kafka uses -1 for no timestamp.
export const time = (millis) => (millis < 0 ? unknown : (new Date(Number(millis)).toJSON()?.replace("T", " ").slice(0, -1) ?? `${millis} ms since 1970`));
