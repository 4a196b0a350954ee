// What the plots share: colours, ranges and legends.

import { h } from "./dom.js";

// They stand out on light and on dark.
const COLOURS = ["#3b82f6", "#e8830c", "#14a06e", "#c65ad8"];

export const colour = (n) => COLOURS[n % COLOURS.length];

/** The lowest and the highest of the values, which are kept apart if all are equal. */
export function rangeOf(values) {
  const known = values.filter(Number.isFinite);
  const low = known.reduce((a, b) => Math.min(a, b), known[0] ?? 0);
  const high = known.reduce((a, b) => Math.max(a, b), known[0] ?? 0);
  return high > low ? [low, high] : [low - 1, high + 1];
}

export const swatch = (n) => h("i", { class: "swatch", style: { background: colour(n) } });

export const legend = (texts) =>
  h(
    "span",
    { class: "legend" },
    texts.map((text, n) => h("span", {}, swatch(n), text)),
  );

/** The top, the middle and the bottom of a range, with enough digits to tell them apart. */
export function axisLabels([low, high]) {
  const maximumFractionDigits = Math.min(Math.max(2 - Math.floor(Math.log10(high - low)), 0), 10);
  return [high, (high + low) / 2, low].map((value) =>
    value.toLocaleString("en", { maximumFractionDigits }),
  );
}

export const ticks = (texts) =>
  h(
    "div",
    { class: "ticks" },
    texts.map((text) => h("span", {}, text)),
  );
