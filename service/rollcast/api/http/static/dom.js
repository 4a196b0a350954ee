// Building elements. Strings only ever become text, so a name can never be markup.

import { number } from "./format.js";

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** Replaces an element's children. Lists are flattened, and null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

export const heading = (title, ...beside) =>
  h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "row" }, beside));

export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);

export const row = (...children) => h("div", { class: "row" }, children);

export const muted = (...text) => h("p", { class: "muted" }, text);

export const code = (text) => h("code", {}, text);

export const link = (href, text, kind = "button") => h("a", { href, class: kind }, text);

export const button = (text, onclick, more) =>
  h("button", { type: "button", onclick, ...more }, text);

export const alertBox = (...text) => h("p", { role: "alert", class: "error" }, text);

export const warningBox = (...text) => h("p", { class: "warning" }, text);

export const empty = (text, ...next) => h("div", { class: "empty" }, h("p", {}, text), next);

export const field = (label, control) => h("label", {}, label, control);

export const checkbox = (label, attributes) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), label);

/** `choices` are pairs of a value and its text, or else plain values. */
export const options = (choices) =>
  choices
    .map((choice) => (Array.isArray(choice) ? choice : [choice, choice]))
    .map(([value, text]) => h("option", { value }, text));

export const select = (attributes, choices) => h("select", attributes, options(choices));

export function facts(pairs) {
  const items = pairs.filter(Boolean).map(([term, text]) => [h("dt", {}, term), h("dd", {}, text)]);
  return h("dl", {}, items);
}

/** On a phone, each row of a table of the kind `stacked` becomes a list of its cells. */
export function table(titles, rows, kind) {
  const head = titles.map((title) => h("th", { scope: "col" }, title));
  const cell = (content, n) => h("td", { "data-title": titles[n] || null }, h("div", {}, content));
  const body = rows.map((cells) => h("tr", {}, cells.map(cell)));
  const parts = [h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)];
  return h("div", { class: "scroll" }, h("table", { class: kind }, parts));
}

/** Shows `size` items at a time, so that thousands cost no more than a few. */
export function paged(items, size, render) {
  if (items.length <= size) return render(items);
  const body = h("div");
  const lastPage = Math.ceil(items.length / size);
  const show = (wanted) => {
    const page = (input.value = Math.min(Math.max(Math.trunc(wanted), 1), lastPage));
    fill(body, render(items.slice((page - 1) * size, page * size)));
  };
  const turn = (pages) => () => show(Number(input.value) + pages);
  const input = h("input", { type: "number", min: 1, max: lastPage, onchange: turn(0) });
  show(1);
  const position = h("label", { class: "row" }, "Page", input, `of ${number(lastPage)}`);
  const controls = [button("Previous", turn(-1)), position, button("Next", turn(1))];
  return h("div", { class: "stack" }, body, h("div", { class: "row pager" }, controls));
}
