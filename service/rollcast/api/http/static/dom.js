// Building elements. Strings only ever become text, so a name can never be markup.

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

export const number = (value) =>
  value?.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 2 : 1 }) ?? "–";

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const when = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const heading = (title, ...beside) =>
  h("div", { class: "heading" }, h("h1", {}, title), beside);

export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);

export const link = (href, text, kind = "button") => h("a", { href, class: kind }, text);

export const alertBox = (text) => h("p", { role: "alert", class: "error" }, text);

export const empty = (text, ...next) => h("div", { class: "empty" }, h("p", {}, text), next);

export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.filter(isShown).map(([term, text]) => [h("dt", {}, term), h("dd", {}, text)]),
  );

export function table(titles, rows) {
  const head = h(
    "tr",
    {},
    titles.map((title) => h("th", { scope: "col" }, title)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  const content = h("table", {}, h("thead", {}, head), h("tbody", {}, body));
  return h("div", { class: "scroll", tabindex: 0 }, content);
}

/** An event handler that shows its failure in `box`. */
export const reporting = (box, work) => async (event) => {
  event?.preventDefault();
  fill(box);
  try {
    await work(event);
  } catch (error) {
    fill(box, error.message);
  }
};

/** Runs `look` until it gives no further delay, or the view is left. */
export async function repeat(signal, box, look) {
  while (!signal.aborted) {
    let delay = 3000;
    await reporting(box, async () => (delay = await look()))();
    if (!delay) return;
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}
