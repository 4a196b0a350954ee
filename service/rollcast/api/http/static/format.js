// Numbers, times and spaces as text.

export function number(value) {
  const size = Math.abs(value);
  const digits =
    size < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: size < 10 ? 2 : 1 };
  return value?.toLocaleString("en", digits) ?? "–";
}

export const percent = (share) => `${number(100 * share)}%`;

export const count = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;

/** One episode gives no interval. */
export const withInterval = (value, low, high) =>
  number(value) + (low === null || low === undefined ? "" : ` (${number(low)} to ${number(high)})`);

export const when = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function describeSpace(space) {
  if (space.spaces) {
    const parts = Object.entries(space.spaces).map(
      ([key, part]) => `${key}: ${describeSpace(part)}`,
    );
    return parts.join("; ");
  }
  if (space.type === "discrete") return `one of ${space.n}`;
  if (space.nvec) return `one each of ${space.nvec.join(", ")}`;
  return space.shape ? `${space.shape.join(" × ") || 1} ${space.dtype ?? "flags"}` : space.type;
}
