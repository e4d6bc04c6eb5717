import { call, isRefusal } from "./api.js";
import { el, field, form } from "./dom.js";

// unsettled has the appends that may have been stored, by topic, key and value. Sending one again as it was,
// under the same producer id, cannot store it twice.
const unsettled = new Map();

const newProducerId = () => `dashboard-${[...crypto.getRandomValues(new Uint32Array(4))].map((n) => n.toString(36)).join("")}`;

async function appendOnce(path, { key, value }, chosenPartition) {
  const body = JSON.stringify({ records: [{ key: key || undefined, body: value }] });
  const name = `${path} ${body}`;
  const attempt = unsettled.get(name) ?? { producer: newProducerId(), partition: key ? undefined : chosenPartition() };
  try {
    const { headers } = await call(path, {
      method: "POST", query: { partition: attempt.partition }, body,
      headers: { "Content-Type": "application/vnd.picomq.batch+json", "Pico-Producer-Id": attempt.producer, "Pico-Producer-Epoch": 0, "Pico-Producer-Seq": 0 },
    });
    unsettled.delete(name);
    return { partition: Number(headers.get("Pico-Partition")), offset: headers.get("Pico-Start-Seq") };
  } catch (error) {
    if (isRefusal(error)) throw error;
    unsettled.set(name, attempt);
    throw new Error(`${error.message.replace(/\.?$/, ".")} The record may have been stored. Press Append again to make sure: it is stored only once.`);
  }
}

// appendForm sends a record with no key to the partition that chosenPartition gives, and tells appended where each went.
export function appendForm(path, chosenPartition, appended) {
  const valueField = field("Value", { name: "value", rows: 1 }, true);
  const textarea = valueField.querySelector("textarea");
  // confirmation stands until the user types again, so that the second half of a double click appends nothing.
  let confirmation;

  async function append(fields) {
    if (confirmation && fields.value === "") return confirmation;
    const { partition, offset } = await appendOnce(path, fields, chosenPartition);
    if (textarea.value === fields.value) textarea.value = "";
    appended(partition);
    confirmation = `Appended at offset ${offset} of partition ${partition}.`;
    return confirmation;
  }

  const node = form(append, field("Key, which picks the partition", { name: "key" }), valueField, el("button", { class: "primary" }, "Append"));
  node.addEventListener("input", () => (confirmation = undefined));
  return node;
}
