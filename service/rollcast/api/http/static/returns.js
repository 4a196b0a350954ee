// Every episode's return as a dot. Choosing one renders it.

import { h, number } from "./dom.js";
import { COLOURS, legend, rangeOf } from "./graphs.js";

const ARROWS = { ArrowLeft: -1, ArrowRight: 1 };

export function returnsPlot({ episodes, kept }, render) {
  const policies = [...new Set(episodes.map((episode) => episode.policy))];
  const [low, high] = rangeOf([episodes.map((episode) => episode.return)]);
  const [first, last] = [episodes[0].seed, episodes.at(-1).seed];

  const dots = episodes.map((episode, index) => {
    const label = `Render seed ${episode.seed}: ${episode.policy} scored ${number(episode.return)}`;
    const style = {
      left: `${(100 * (episode.seed - first + 0.5)) / (last - first + 1)}%`,
      bottom: `${(100 * (episode.return - low)) / (high - low)}%`,
      color: COLOURS[policies.indexOf(episode.policy) % COLOURS.length],
    };
    return h("button", {
      class: episode.seed === kept ? "dot kept" : "dot",
      title: label,
      "aria-label": label,
      tabindex: index ? -1 : 0,
      style,
      onclick: () => render(episode.seed),
      onkeydown: ({ key }) => dots[index + ARROWS[key]]?.focus(),
    });
  });

  return h(
    "figure",
    { class: "card" },
    h("figcaption", {}, "Choose a dot to render that episode", legend(policies)),
    h(
      "div",
      { class: "axes" },
      h("div", { class: "ticks" }, h("span", {}, number(high)), h("span", {}, number(low))),
      h("div", { class: "dots" }, dots),
    ),
    h("p", { class: "muted ends" }, h("span", {}, `seed ${first}`), h("span", {}, `seed ${last}`)),
  );
}
