// Copying what a game submits, and checking it against the policy once that is known.

import { DTYPES } from "./dtypes.js";
import { RollcastError } from "./errors.js";
import { elementCount } from "./messages.js";

const LONE = "observation";

const isList = (value) => Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
const isNumeric = (value) => ["number", "boolean", "bigint"].includes(typeof value);
const isBytes = (values) => values instanceof Uint8Array || values instanceof Uint8ClampedArray;

function describe(value) {
  if (isList(value)) return "a nested array";
  return typeof value === "string" ? `the string "${value}"` : String(value);
}

/** Returns a Map from each name to a string or a typed array. */
export function copyObservation(observation) {
  const isNamed = typeof observation === "object" && observation && !isList(observation);
  const entries = isNamed ? Object.entries(observation) : [[LONE, observation]];
  const copy = (name, value) => (typeof value === "string" ? value : copyNumbers(name, value));
  return new Map(entries.map(([name, value]) => [name, copy(name, value)]));
}

export function copyNumbers(name, value) {
  if (isBytes(value)) return new Uint8Array(value); // A Buffer's `slice` would not copy.
  const values = isList(value) ? value : [value];
  const copy = new Float64Array(values.length);
  for (let index = 0; index < values.length; index++) {
    if (!isNumeric(values[index])) {
      const found = describe(values[index]);
      throw new RollcastError(`${name} must be flat numbers, but has ${found} at ${index}.`);
    }
    copy[index] = Number(values[index]);
  }
  return copy;
}

/** Returns the values in the order of `specs`. A game may emit more than its policy needs. */
export function checkObservation(named, specs) {
  const [firstName] = named.keys();
  const isLone = specs.length === 1 && named.size === 1 && [firstName, specs[0].name].includes(LONE);
  return specs.map((spec) => {
    const values = named.get(isLone ? firstName : spec.name);
    if (values !== undefined) return checkValues(values, spec);
    const found = [...named.keys()].join(", ") || "nothing";
    throw new RollcastError(`The observation ${spec.name} is missing. Found: ${found}.`);
  });
}

export function checkMask(mask, info) {
  if (mask && !info.mask) throw new RollcastError(`The policy ${info.name} takes no mask.`);
  if (!mask && info.mask && !info.manifest.mask_is_optional) {
    throw new RollcastError(`The policy ${info.name} needs a mask.`);
  }
  return mask && checkValues(mask, info.mask);
}

/** NaN and categories are left to the server, which skips those agents. */
function checkValues(values, { name, dtype, shape }) {
  const refuse = (problem) => {
    throw new RollcastError(`${name} must ${problem}.`);
  };
  if (dtype === "string") return typeof values === "string" ? values : refuse("be a string");
  if (typeof values === "string") refuse(`be ${dtype}, but is a string`);
  const size = elementCount(shape);
  if (size < 0 && !values.length) refuse("have at least 1 number");
  if (size >= 0 && values.length !== size) {
    refuse(`have ${size} numbers (shape [${shape}]), but has ${values.length}`);
  }
  const { isFloat, min, max } = DTYPES[dtype];
  if (isFloat && isBytes(values)) refuse(`be ${dtype}, but is bytes, which are usually unscaled pixels`);
  if (isFloat || (dtype === "uint8" && isBytes(values))) return values;
  const index = values.findIndex((value) => !Number.isInteger(value) || value < min || value > max);
  if (index >= 0) refuse(`be integers from ${min} to ${max}, but has ${values[index]} at ${index}`);
  return values;
}
