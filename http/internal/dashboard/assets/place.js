// This module parses what people type into the "Go to" field: an offset, a time or an age.

const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];

const units = [
  [/^(ms|msecs?|millis|milliseconds?)$/, 1], [/^(s|secs?|seconds?)$/, second], [/^(m|mins?|minutes?)$/, minute], [/^(h|hrs?|hours?)$/, hour],
  [/^(d|days?)$/, day], [/^(w|wks?|weeks?)$/, 7 * day], [/^(mos?|months?)$/, 30 * day], [/^(y|yrs?|years?)$/, 365 * day],
];

const months = ["january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november", "december"];

// wholeNumber also accepts grouped digits, as in 1,200 or 1 200.
const wholeNumber = (text) => (/^(\d+|\d{1,3}([,.' _]\d{2,3})*[,.' _]\d{3})$/.test(text) ? BigInt(text.replace(/\D/g, "")) : undefined);

// unixMillis converts a Unix time in seconds, milliseconds, microseconds or nanoseconds, and guesses the unit from the
// number's size. A number of fewer than ten digits, which in seconds would be before 2001, is not taken for a time.
function unixMillis(n) {
  if (n < 10n ** 9n) return undefined;
  return n < 10n ** 11n ? n * 1000n : n < 10n ** 14n ? n : n < 10n ** 17n ? n / 1000n : n / 1_000_000n;
}

function ageMillis(text) {
  const part = /(\d{1,3}(?:,\d{3})+|\d*[.,]?\d+) ?([a-z]+)(?:,? (?:and )?)?/g;
  const age = text.replace(/^(now ?- ?|- ?|last |past )| ago$/g, "").replace(/^an? |^(?=[a-z]{3,}$)/, "1 ");
  if (age === "" || age.replace(part, "") !== "") return NaN;
  return [...age.matchAll(part)].reduce((sum, [, amount, unit]) => {
    const number = Number(amount.replace(/,(?=\d{3}\b)/g, "").replace(",", "."));
    return sum + number * (units.find(([spelling]) => spelling.test(unit))?.[1] ?? NaN);
  }, 0);
}

// dateParts returns [year, month, day], where January is 1, or undefined if the text is not a date.
function dateParts(text, thisYear) {
  const yearFirst = /^(\d{4}|\+\d{6})[-/.](\d\d?)(?:[-/.](\d\d?))?$/.exec(text);
  if (yearFirst) return [yearFirst[1], yearFirst[2], yearFirst[3] ?? 1].map(Number);

  const yearLast = /^(\d\d?)([-/.])(\d\d?)\2(\d{4})$/.exec(text);
  if (yearLast) {
    const [first, middle, year] = [1, 3, 4].map((i) => Number(yearLast[i]));
    if (yearLast[2] === "." || first > 12 || first === middle) return [year, middle, first];
    if (middle > 12) return [year, first, middle];
    throw new Error(`In ${text} either number could be the month. Write the date as year-month-day.`);
  }

  const words = text.replace(/^(mon|tue|wed|thu|fri|sat|sun)[a-z]*/, "").replace(/(?<=\d)(st|nd|rd|th)\b/, "").split(/[ ,./-]+/).filter(Boolean);
  const month = months.findIndex((name) => words.some((word) => word.length >= 3 && name.startsWith(word))) + 1;
  const [year, date] = [/^\d{4}$/, /^\d\d?$/].map((form) => words.find((word) => form.test(word)));
  return month && date && words.length === (year ? 3 : 2) ? [year ?? thisYear, month, date].map(Number) : undefined;
}

function midnight(text, now) {
  const today = now - (now % day);
  if (["", "today", "yesterday"].includes(text)) return text === "yesterday" ? today - day : today;
  const [year, month, date] = dateParts(text, new Date(now).getUTCFullYear()) ?? [];
  const found = new Date(Date.UTC(year, month - 1, date));
  return found.getUTCMonth() === month - 1 && found.getUTCDate() === date ? found.getTime() : NaN;
}

const clock = /(?:^|(?<=\d)[t_]|,? (?:at )?)(\d\d?)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?|(?= ?[ap]m))(?: ?([ap])m)?(?: ?(?:z|utc|gmt))?(?: ?([+-])(\d\d?)(?::?(\d\d))?)?(?= |$)/;

// timeMillis parses a date, a time of day, or both. A time with no zone is in UTC, like the times on the page. A time with
// no date means its most recent occurrence.
function timeMillis(text, now) {
  const [, hours = 0, minutes = 0, seconds = 0, fraction = "", half, sign, zoneHours = 0, zoneMinutes = 0] = clock.exec(text) ?? [];
  if (hours > (half ? 12 : 23) || minutes > 59 || seconds > 59 || zoneHours > 23 || zoneMinutes > 59) return NaN;
  const date = text.replace(clock, "").replace(/ (utc|gmt|\(.*\))$/, "").trim();
  const zone = (sign === "-" ? -1 : 1) * (zoneHours * hour + zoneMinutes * minute);
  const sinceMidnight = (half ? (hours % 12) + (half === "p" ? 12 : 0) : hours) * hour + minutes * minute + seconds * second + Number(fraction.padEnd(3, "0").slice(0, 3));
  const millis = midnight(date, now + zone) + sinceMidnight - zone;
  return date === "" && millis > now ? millis - day : millis;
}

// parsePlace returns {seq} or {millis}, as a BigInt, for a partition whose offsets run from start to end. A number in that
// range is an offset. Any other number is a Unix time if it is large enough to be one. A number after @ is always a time.
export function parsePlace(typed, { start, end }, now) {
  const text = typed.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").replace(/^[ "'`]+|[ "'`,.]+$/g, "");
  if (["now", "end", "latest"].includes(text)) return { seq: end };
  if (["start", "beginning", "earliest"].includes(text)) return { seq: start };

  const fromEnd = text.startsWith("-") ? wholeNumber(text.slice(1)) : undefined;
  if (fromEnd !== undefined) return { seq: end - fromEnd > start ? end - fromEnd : start };

  const number = wholeNumber(text.replace(/^(#|offset|seq) ?/, ""));
  if (number !== undefined) {
    const millis = /^\d/.test(text) && (number < start || number > end) ? unixMillis(number) : undefined;
    if (millis !== undefined) return { millis };
    if (number > end) throw new Error(`Offset ${number} is past the end of this partition, which is at ${end}.`);
    return { seq: number };
  }

  if (/^@\d+$/.test(text)) return { millis: unixMillis(BigInt(text.slice(1))) ?? BigInt(text.slice(1)) * 1000n };
  const raw = /^(\d+) ms since 1970$/.exec(text);
  if (raw) return { millis: BigInt(raw[1]) };
  const millis = [/^\d{10}\.\d+$/.test(text) ? text * second : NaN, now - ageMillis(text), text ? timeMillis(text, now) : NaN].find(Number.isFinite);
  if (millis === undefined) {
    throw new Error(`“${typed.trim()}” is not an offset such as 120, an age such as 15m or 2d, or a time in UTC such as 2026-01-31 09:00.`);
  }
  return { millis: BigInt(Math.max(Math.round(millis), 0)) };
}
