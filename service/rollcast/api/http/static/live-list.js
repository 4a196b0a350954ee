// Cards for a list that the server gives in pages. Every page that is shown is kept up to date.

import { get } from "./api.js";
import { button, field, fill, h, select } from "./dom.js";
import { action, poll } from "./notices.js";

const POLL_MILLISECONDS = 2000;

/**
 * `key` names the items in a page of `address`, and `filters` are selects from `filter`.
 * `makeCard(item, refresh)` gives an `element`, and `update(item)`, which is false if a new card is needed.
 */
export async function liveList({ address, key, filters, makeCard, whenEmpty }, visit) {
  const { query, signal, place } = visit;
  const [list, notice] = [h("ul", { class: "grid" }), h("div")];
  let [cards, latestRequest] = [new Map(), 0];

  const fetchPages = async () => {
    const items = [];
    let next = `${address}&${query}`;
    for (let n = 0; next && n < place.pages; n++) {
      const page = await get(next);
      items.push(...page[key]);
      next = page.next;
    }
    return { items, next };
  };
  const cardFor = async (item) => {
    const known = cards.get(item.id);
    return [item.id, known?.update(item) ? known : await makeCard(item, refresh)];
  };
  const refresh = async () => {
    const request = ++latestRequest;
    const { items, next } = await fetchPages();
    const made = new Map(await Promise.all(items.map(cardFor)));
    const words = items.length
      ? null
      : query.size
        ? h("p", { class: "empty" }, `No ${key} match.`)
        : await whenEmpty();
    if (request !== latestRequest) return;
    cards = made;
    arrange(
      list,
      [...cards.values()].map((card) => card.element),
    );
    if (notice.textContent !== words?.textContent) fill(notice, words);
    older.hidden = !next;
  };
  const older = button(
    `Show older ${key}`,
    action(() => {
      place.pages++;
      return refresh();
    }),
  );
  const onchange = ({ target: { name, value } }) => {
    if (value) query.set(name, value);
    else query.delete(name);
    place.pages = 1;
    history.replaceState(history.state, "", `#/${key}${query.size ? `?${query}` : ""}`);
    action(refresh)();
  };

  await refresh();
  poll(signal, POLL_MILLISECONDS, () => refresh().then(() => POLL_MILLISECONDS));
  return [h("div", { class: "row filters", onchange }, filters), notice, list, older];
}

/** A select for one parameter of the list's address. */
export function filter(label, name, values, query) {
  const chosen = query.get(name) ?? "";
  const control = select({ name }, [["", "any"], ...new Set([...values, chosen].filter(Boolean))]);
  control.value = chosen;
  return field(label, control);
}

/** Elements that stay are not moved, because that would take the focus from them. */
function arrange(list, elements) {
  const wanted = new Set(elements);
  for (const child of [...list.children]) if (!wanted.has(child)) child.remove();
  elements.forEach((element, n) => {
    if (list.children[n] !== element) list.insertBefore(element, list.children[n] ?? null);
  });
}
