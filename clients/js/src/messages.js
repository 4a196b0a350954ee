// ActRequest and ActResponse of policy.proto, to and from plain objects.

import { DTYPES, dtypeName } from "./dtypes.js";
import { Reader, Writer } from "./protobuf.js";

export const MODES = { greedy: 1, sample: 2 };

export const encodeDescribe = (policy) => new Writer().string(1, policy).number(18, true).finish();

/** Each of `rows` has an id, a seed, a reset flag, a reward, its observations, a mask and a state. */
export function encodeAct({ policy, mode, info, rows, leavers, withSeeds, withRewards, returnState }) {
  const request = new Writer().string(1, policy).numbers(13, leavers.map(({ id }) => id));
  if (withRewards) request.doubles(20, leavers.map(({ unsentReward }) => unsentReward));
  if (!rows.length) return request.finish();
  const column = (key) => rows.map((row) => row[key]);
  info.observations.forEach(({ name, dtype, shape }, index) => {
    const values = rows.map((row) => row.observations[index]);
    const sizes = shape.map((size) => (size < 0 ? values[0].length : size));
    request.message(2, new Writer().string(1, name).message(2, writeTensor(dtype, sizes, values)));
  });
  request.numbers(3, column("id"));
  if (rows.some((row) => row.reset)) request.numbers(4, column("reset").map(Number));
  if (rows.some((row) => row.mask)) {
    const { dtype, shape } = info.mask;
    const allowAll = new Uint8Array(elementCount(shape)).fill(1);
    const masks = rows.map((row) => row.mask ?? allowAll);
    request.message(5, writeTensor(dtype, shape, masks));
  }
  if (withRewards) request.doubles(19, column("reward"));
  if (withSeeds) request.numbers(7, column("seed"));
  if (rows.some((row) => row.state)) {
    const states = rows.map((row) => row.state ?? []);
    const width = states.reduce((widest, state) => Math.max(widest, state.length), 0);
    request.message(8, writeTensor("uint8", [width], states));
  }
  return request.number(6, MODES[mode]).number(12, returnState).number(17, true).finish();
}

export const elementCount = (shape) => shape.reduce((product, size) => product * size, 1);

/** Short rows are padded with zeros. */
function writeTensor(dtype, shape, rows) {
  const type = DTYPES[dtype];
  const tensor = new Writer().number(1, type.code).numbers(2, [rows.length, ...shape]);
  if (dtype === "string") {
    for (const text of rows) tensor.string(5, text);
    return tensor;
  }
  const width = elementCount(shape);
  const elements = new type.Array(rows.length * width);
  rows.forEach((row, index) => {
    elements.set(type.isBigInt ? Array.from(row, BigInt) : row, index * width);
  });
  return tensor.bytes(3, new Uint8Array(elements.buffer));
}

export function decodeResponse(bytes) {
  const response = new Reader(bytes);
  return {
    actions: response.message(1, readRows)?.map((row) => Array.from(row, Number)) ?? [],
    version: response.string(2),
    states: response.message(4, readRows),
    versions: response.strings(7),
    moved: response.numbers(12),
    error: response.message(6, readError),
    draining: response.message(8, (draining) => draining.messages(1, readHeldAgents)),
    skipped: response.messages(10, (each) => ({ row: each.number(1), message: each.string(3) })),
    info: response.message(11, readInfo),
  };
}

/** Each row is a copy, so that an agent's state does not keep a whole response alive. */
function readRows(tensor) {
  const [count, ...shape] = tensor.numbers(2);
  // Copying also aligns the bytes.
  const elements = new DTYPES[dtypeName(tensor.number(1))].Array(tensor.bytes(3).slice().buffer);
  const width = elementCount(shape);
  return Array.from({ length: count }, (_, row) => elements.slice(row * width, (row + 1) * width));
}

const readError = (error) => ({
  code: error.string(1),
  message: error.string(2),
  field: error.string(3),
  reason: error.string(4),
});

const readHeldAgents = (held) => ({ ids: held.numbers(2), states: held.message(3, readRows) });

const readSpec = (spec) => ({
  name: spec.string(1),
  dtype: dtypeName(spec.number(2)),
  shape: spec.numbers(3),
});

const readInfo = (info) => ({
  name: info.string(1),
  version: info.string(2),
  observations: info.messages(3, readSpec),
  action: info.message(5, readSpec),
  actionNames: info.strings(6),
  mask: info.message(7, readSpec),
  stateBytes: info.number(10),
  manifest: JSON.parse(info.string(11)),
  maxMessageBytes: info.number(12),
  maxAgents: info.number(13),
});
