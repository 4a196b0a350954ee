// Every episode's return as a dot. Each policy has its own plot, so that no dot hides another's.

import { button, fill, h, paged } from "./dom.js";
import { count, number } from "./format.js";
import { action } from "./notices.js";
import { axisLabels, colour, rangeOf, swatch, ticks } from "./plots.js";

const ARROWS = { ArrowLeft: -1, ArrowRight: 1 };
const PLOTS_PER_PAGE = 6;

function nearest(dots, { clientX, clientY }) {
  const distances = dots.map((dot) => {
    const { x, y, width, height } = dot.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
  });
  return dots[distances.indexOf(distances.reduce((a, b) => Math.min(a, b)))];
}

function plot(episodes, n, [low, high], kept, render) {
  const { policy } = episodes[0];
  let chosen;
  const renderChosen = action(() => render(chosen));
  const reading = h("output", {}, "Choose a dot to render its episode.");
  const renderButton = button("Render it", renderChosen, { hidden: true });

  const dots = episodes.map((episode, index) => {
    const { seed, steps } = episode;
    const choose = () => {
      chosen = episode;
      fill(reading, `Seed ${seed} scored ${number(episode.return)} in ${count(steps, "step")}.`);
      renderButton.hidden = false;
    };
    const style = {
      left: `${(100 * (index + 0.5)) / episodes.length}%`,
      bottom: `${(100 * (episode.return - low)) / (high - low)}%`,
    };
    return h("button", {
      class: seed === kept ? "dot kept" : "dot",
      "aria-label": `Render seed ${seed}: ${policy} scored ${number(episode.return)}`,
      tabindex: index ? -1 : 0,
      style,
      onfocus: choose,
      onmouseenter: choose,
      onclick: (event) => {
        choose();
        renderChosen(event);
      },
      onkeydown: ({ key }) => dots[index + ARROWS[key]]?.focus(),
    });
  });
  // A finger cannot hover and is wider than a dot, so a tap only shows the nearest one's value.
  const ontouchend = (event) => {
    if (!event.cancelable) return;
    event.preventDefault();
    nearest(dots, event.changedTouches[0]).focus();
  };

  const area = h("div", { class: "dots", style: { color: colour(n) }, ontouchend }, dots);
  area.classList.toggle("many", dots.length > 60);
  const ends = [episodes[0], episodes.at(-1)].map(({ seed }) => h("span", {}, `seed ${seed}`));
  return h(
    "figure",
    { class: "card" },
    h("figcaption", {}, h("span", {}, swatch(n), policy)),
    h("div", { class: "axes" }, ticks(axisLabels([low, high])), area),
    h("p", { class: "muted ends" }, ends),
    h("div", { class: "row reading" }, reading, renderButton),
  );
}

export function returnsPlot({ episodes, kept }, render) {
  const range = rangeOf(episodes.map((episode) => episode.return));
  const byPolicy = [...Map.groupBy(episodes, (episode) => episode.policy).values()];
  const draw = (own) => plot(own, byPolicy.indexOf(own), range, kept, render);
  return paged(byPolicy, PLOTS_PER_PAGE, (some) => h("div", { class: "plots" }, some.map(draw)));
}
