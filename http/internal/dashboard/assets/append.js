import { call, isRefusal } from "./api.js";
import { el, field, form } from "./dom.js";

// uncertainAppends holds the appends that failed but may have been stored, keyed by topic, key and value. A retry reuses
// the first attempt's producer id and partition, so the record cannot be stored twice.
const uncertainAppends = new Map();

const newProducerId = () => `dashboard-${[...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(36)).join("")}`;

async function appendOnce(path, { key, value }, chosenPartition) {
  const body = JSON.stringify({ records: [{ key: key || undefined, body: value }] });
  const name = `${path} ${body}`;
  const attempt = uncertainAppends.get(name) ?? { producer: newProducerId(), partition: key ? undefined : chosenPartition() };
  try {
    const { headers } = await call(path, {
      method: "POST", query: { partition: attempt.partition }, body,
      headers: { "Content-Type": "application/vnd.picomq.batch+json", "Pico-Producer-Id": attempt.producer, "Pico-Producer-Epoch": 0, "Pico-Producer-Seq": 0 },
    });
    uncertainAppends.delete(name);
    return { partition: Number(headers.get("Pico-Partition")), offset: headers.get("Pico-Start-Seq") };
  } catch (error) {
    if (isRefusal(error)) throw error;
    uncertainAppends.set(name, attempt);
    throw new Error(`${error.message.replace(/\.?$/, ".")} The record may have been stored. Press Append again to make sure. It will not be stored twice.`);
  }
}

// appendForm builds the form that appends a record. A record with no key goes to the partition that chosenPartition
// returns. After each append, the form calls appended with the record's partition.
export function appendForm(path, chosenPartition, appended) {
  const valueField = field("Value", { name: "value", rows: 1 }, true);
  const textarea = valueField.querySelector("textarea");
  // confirmation stays set until the user types again, so that the second click of a double click does not append an empty
  // record.
  let confirmation;

  async function append(fields) {
    if (confirmation && fields.value === "") return confirmation;
    const { partition, offset } = await appendOnce(path, fields, chosenPartition);
    if (textarea.value === fields.value) textarea.value = "";
    appended(partition);
    confirmation = `Appended at offset ${offset} of partition ${partition}.`;
    return confirmation;
  }

  const node = form(append, field("Key (chooses the partition)", { name: "key" }), valueField, el("button", { class: "primary" }, "Append"));
  node.addEventListener("input", () => (confirmation = undefined));
  return node;
}
