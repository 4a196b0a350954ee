// Dividing a tick's rows among as few messages as the server's limits allow.

import { DTYPES } from "./dtypes.js";
import { RollcastError } from "./errors.js";
import { elementCount } from "./messages.js";

const MESSAGE_OVERHEAD = 512; // The policy's name, flags and the headers of tensors.
const SPEC_OVERHEAD = 64;
const LEAVE_BYTES = 16; // An id and a reward.
const ROW_OVERHEAD = 25 + LEAVE_BYTES; // An id, a seed, a reset flag, a reward and perhaps a leave.
const encoder = new TextEncoder();

function capacity(info) {
  const names = info.observations.map(({ name }) => encoder.encode(name).length + SPEC_OVERHEAD);
  return names.reduce((left, size) => left - size, info.maxMessageBytes - MESSAGE_OVERHEAD);
}

/** Without its state, whose width depends on the other rows. */
function rowBytes(row, info) {
  const sizes = row.observations.map((values, index) =>
    typeof values === "string"
      ? encoder.encode(values).length + 6
      : values.length * DTYPES[info.observations[index].dtype].Array.BYTES_PER_ELEMENT,
  );
  const mask = info.mask ? elementCount(info.mask.shape) : 0;
  return sizes.reduce((sum, size) => sum + size, ROW_OVERHEAD + mask);
}

export function checkFits(row, info) {
  const bytes = rowBytes(row, info) + (row.state?.length ?? 0);
  if (bytes > capacity(info)) {
    throw new RollcastError(
      `This agent's ${bytes} bytes do not fit the server's limit of ${info.maxMessageBytes} ` +
        "for a message (--max-message-bytes).",
    );
  }
}

/** Returns [{rows, leave}]. Observations of any length share a message with those as long. */
export function split(rows, leaving, info) {
  const [parts, open, limit] = [[], new Map(), capacity(info)];
  const begin = () => parts[parts.push({ rows: [], leave: [], bytes: 0, width: 0 }) - 1];
  const fits = (part, bytes, count, width) => part.bytes + bytes + count * width <= limit;
  const anyLength = info.observations.flatMap(({ shape }, index) => (shape[0] < 0 ? [index] : []));

  // First, so that those who leave make room for those who join.
  const acting = new Set(rows.map((row) => row.id));
  for (const id of leaving.keys()) {
    if (acting.has(id)) continue;
    const part = parts.length && fits(parts.at(-1), LEAVE_BYTES, 0, 0) ? parts.at(-1) : begin();
    part.leave.push(id);
    part.bytes += LEAVE_BYTES;
  }
  let withoutRows = parts.at(-1);

  for (const row of rows) {
    const key = anyLength.map((index) => row.observations[index].length).join();
    const [bytes, width] = [rowBytes(row, info), row.state?.length ?? 0];
    let part = open.get(key) ?? withoutRows;
    withoutRows = undefined;
    const count = (part?.rows.length ?? 0) + 1;
    if (!part || count > info.maxAgents || !fits(part, bytes, count, Math.max(width, part.width))) {
      part = begin();
    }
    open.set(key, part);
    part.rows.push(row);
    part.bytes += bytes;
    part.width = Math.max(width, part.width);
    // An id that spawned again leaves in the same message, so that both happen or neither does.
    if (leaving.has(row.id)) part.leave.push(row.id);
  }
  return parts;
}
