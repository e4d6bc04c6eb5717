// This module displays users' text and bytes so that every byte can be seen.

import { el } from "./dom.js";
import { plural } from "./format.js";

// unseen matches control characters, format characters, spaces, and other characters that are drawn as nothing.
const unseen = /[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/u;
const shortEscapes = { " ": "·", "\t": "\\t", "\n": "\\n", "\r": "\\r" };

function isHidden(character, before, after) {
  if (character === " ") return [before, after].some((neighbour) => neighbour === undefined || /\s/.test(neighbour));
  if (character === "\ufe0f") return !/\p{Extended_Pictographic}/u.test(before ?? ""); // part of many ordinary emoji
  return unseen.test(character) || (before === undefined && /\p{M}/u.test(character)); // an accent with no letter
}

function escape(character) {
  const code = character.codePointAt(0);
  const [letter, digits] = code < 0x80 ? ["x", 2] : code <= 0xffff ? ["u", 4] : ["U", 8];
  return shortEscapes[character] ?? `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

// visible displays text with an escape in place of each invisible character. A single space between words is left as it
// is.
export function visible(text) {
  const characters = [...text];
  const node = el("bdi", {});
  const runs = [];
  characters.forEach((character, i) => {
    const hidden = isHidden(character, characters[i - 1], characters[i + 1]);
    if (runs.at(-1)?.hidden !== hidden || runs.at(-1).breaks) runs.push({ hidden, text: "" });
    runs.at(-1).text += hidden ? escape(character) : character;
    runs.at(-1).breaks = character === "\n";
  });
  for (const run of runs) {
    node.append(run.hidden ? el("span", { class: "escape", dir: "ltr" }, run.text) : run.text);
    if (run.breaks && run !== runs.at(-1)) node.append(el("br", {}));
  }
  return node;
}

// note displays the dashboard's own words next to users' data, in a style that the data never has, so the two cannot be
// confused.
export const note = (text) => el("i", { class: "quiet" }, text);

// folded displays a summary, and calls rest to build the details only when the user opens them.
export function folded(summary, rest) {
  const node = el("details", { ontoggle: () => node.childNodes.length === 1 && node.append(rest()) }, el("summary", {}, summary));
  return node;
}

const shownCharacters = 300;
const strictUTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

function decode(bytes) {
  try {
    return { text: strictUTF8.decode(bytes) };
  } catch {
    return { text: btoa(bytes.reduce((binary, byte) => binary + String.fromCharCode(byte), "")), isBase64: true };
  }
}

// visibleBytes displays a key, a value, or a header's name or value: as text if it is UTF-8, and otherwise in base64. For
// null it displays the word in absent.
export function visibleBytes(bytes, absent) {
  if (bytes === null || bytes.length === 0) return note(bytes ? "empty" : absent);
  const { text, isBase64 } = decode(bytes);
  const shown = (part) => el("span", {}, isBase64 ? note("base64 ") : undefined, el("span", { class: "data" }, visible(part)));
  if (text.length <= shownCharacters) return shown(text);
  const beginning = [...text.slice(0, shownCharacters)].slice(0, shownCharacters / 3).join("");
  return folded([shown(beginning), note(`… ${plural(bytes.length, "byte")}`)], () => shown(text));
}
