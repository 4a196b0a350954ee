// JSON that keeps its numbers. Seeds and agent ids have 64 bits, and a JavaScript number has 53.

const MAY_HAVE_LARGE_INTEGER = /[:,[]\s*-?\d{16}/;

function sourceOf(context) {
  if (!context) throw new Error("This browser cannot read numbers exactly. Use a newer one.");
  return context.source;
}

/** An integer that a number cannot hold becomes a BigInt. */
export function parse(text) {
  if (!MAY_HAVE_LARGE_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => {
    const isLarge = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isLarge && /^-?\d+$/.test(sourceOf(context)) ? BigInt(context.source) : value;
  });
}

/** For settings that are sent back. Each number keeps its text, so 10.0 does not become 10. */
export const parseVerbatim = (text) =>
  JSON.parse(text, (_, value, context) => {
    if (typeof value !== "number") return value;
    const source = sourceOf(context);
    return String(value) === source ? value : JSON.rawJSON(source);
  });

export const stringify = (document, indent) =>
  JSON.stringify(
    document,
    (_, value) => (typeof value === "bigint" ? JSON.rawJSON(String(value)) : value),
    indent,
  );

/** A value as a person would type it. */
export const valueText = (value) => (typeof value === "string" ? value : stringify(value));
