// Graphs over the time of one scene of a video. Each is also a slider that seeks it.

import { fill, h } from "./dom.js";
import { number } from "./format.js";
import { colour, legend, rangeOf, swatch, ticks } from "./plots.js";
import { spansOf, stepAt } from "./timeline.js";

const [WIDTH, HEIGHT] = [1200, 200];
const STEPS_PER_KEY = {
  ArrowLeft: -1,
  ArrowRight: 1,
  PageDown: -25,
  PageUp: 25,
  Home: -Infinity,
  End: Infinity,
};
const MAX_ROWS = 18;
const LINES = { rewards: "Reward", values: "Value", predicted_rewards: "Predicted reward" };

function graph({ title, mark, labels, rows, draw, read }, { start, end, episodes }, seek) {
  const canvas = h("canvas", { width: WIDTH, height: HEIGHT });
  draw(canvas.getContext("2d"), (time) => (WIDTH * (time - start)) / (end - start));
  const [head, reading] = [h("div", { class: "playhead" }), h("output", { "aria-live": "off" })];
  const longest = episodes.reduce((a, b) => (b.last > a.last ? b : a));
  const { first, last, seconds } = longest;
  let step = first;

  const point = ({ buttons, clientX }) => {
    const { left, width } = canvas.getBoundingClientRect();
    const share = Math.min(Math.max((clientX - left) / width, 0), 0.999);
    if (buttons) seek(start + share * (end - start));
  };
  const onkeydown = (event) => {
    if (!(event.key in STEPS_PER_KEY)) return;
    event.preventDefault();
    const before = seconds[step];
    step = Math.max(Math.min(step + STEPS_PER_KEY[event.key], last), first);
    // In a fast video, several steps share a frame.
    while (STEPS_PER_KEY[event.key] < 0 && step > first && seconds[step] === before) step--;
    seek(seconds[step]);
  };
  const slider = h(
    "div",
    {
      class: "plot",
      role: "slider",
      tabindex: 0,
      "aria-label": title,
      "aria-valuemin": first,
      "aria-valuemax": last,
      style: rows ? { height: `${rows * 15}px` } : {},
      onpointerdown: point,
      onpointermove: point,
      onkeydown,
    },
    canvas,
    head,
  );

  return {
    element: h(
      "figure",
      { class: "card" },
      h("figcaption", {}, h("span", {}, mark, title), reading),
      h("div", { class: "axes" }, ticks(labels), slider),
    ),
    moveTo(time) {
      head.style.left = `${Math.min(100, (100 * (time - start)) / (end - start))}%`;
      slider.ariaValueNow = step = stepAt(longest, time);
      fill(reading, read(time));
    },
  };
}

/** What `read` gives for the step at `time`, unless the episode is over by then. */
const readingOf = (episode, time, read) =>
  time >= episode.endsAt ? "ended" : read(stepAt(episode, time));

/** A reward shows from the step that it arrives at, as it does in the video and as an event. */
const seriesOf = (episode, column) =>
  column === "rewards" ? [0, ...episode.rewards] : (episode[column] ?? []);

/** A line for each policy. */
function lines(column, scene) {
  const series = new Map(scene.episodes.map((episode) => [episode, seriesOf(episode, column)]));
  const shown = (episode) => series.get(episode).slice(episode.first, episode.last + 2);
  const [low, high] = rangeOf([0, ...scene.episodes.flatMap(shown)]);
  const draw = (pen, x) =>
    scene.episodes.forEach((episode, n) => {
      // Earlier lines are wider, so that an equal line does not hide them.
      Object.assign(pen, {
        strokeStyle: colour(n),
        lineWidth: 3.5 * (scene.episodes.length - n),
        lineJoin: "round",
      });
      pen.beginPath();
      const ending = [episode.last + 1, episode.endsAt, episode.endsAt];
      for (const [step, from, to] of [...spansOf(episode, scene), ending]) {
        const value = series.get(episode)[step] ?? NaN; // A canvas skips a point that is NaN.
        const y = HEIGHT - 7 - ((HEIGHT - 14) * (value - low)) / (high - low);
        pen.lineTo(x(from), y);
        pen.lineTo(x(to), y);
      }
      pen.stroke();
    });
  const read = (time) =>
    legend(
      scene.episodes.map((episode) =>
        readingOf(episode, time, (step) => number(series.get(episode)[step])),
      ),
    );
  return { title: LINES[column], labels: [number(high), number(low)], draw, read };
}

/** What an episode's actions are weighed by, and a function for a step's weights, from -1 to 1. */
function weightsOf({ probabilities, q_values: qValues, actions, action_names: names }) {
  const scaled = (values, [low, high]) =>
    values.map((value) => ((value ?? low) - low) / (high - low));
  if (probabilities) return ["Action probabilities", (step) => probabilities[step]];
  if (qValues) return ["Q values", (step) => scaled(qValues[step], rangeOf(qValues[step]))];
  if (!Array.isArray(actions[0]))
    return ["Actions", (step) => names.map((_, n) => Number(n === actions[step]))];
  const [low, high] = rangeOf([0, ...actions.flat(Infinity)]);
  const sizes = (step) => actions[step].flat(Infinity).map((each) => each / Math.max(-low, high));
  return [low < 0 ? "Actions (gray is negative)" : "Actions", sizes];
}

/** A row for each action, stronger where it weighed more. */
function actionRows(episode, n, scene) {
  const [kind, weightsAt] = weightsOf(episode);
  const { length } = weightsAt(0);
  const rows = Math.min(length, MAX_ROWS);
  const names =
    episode.action_names.length === length
      ? episode.action_names
      : Array.from({ length }, (_, row) => `a${row}`);
  const draw = (pen, x) => {
    for (const [step, from, to] of spansOf(episode, scene)) {
      weightsAt(step)
        .slice(0, rows)
        .forEach((weight, row) => {
          pen.fillStyle = weight < 0 ? "gray" : colour(n);
          pen.globalAlpha = Math.abs(weight);
          pen.fillRect(x(from), (HEIGHT * row) / rows, x(to) - x(from), (0.9 * HEIGHT) / rows);
        });
    }
  };
  const describe = (step) => {
    const action = episode.actions[step];
    if (Array.isArray(action)) return action.flat(Infinity).slice(0, 4).map(number).join("  ");
    const weight = (episode.probabilities ?? episode.q_values)?.[step][action];
    return [names[action] ?? number(action), weight !== undefined && ` (${number(weight)})`];
  };
  const isAlone = scene.episodes.length === 1;
  return {
    title:
      (isAlone ? kind : `${kind}: ${episode.policy}`) +
      (length > rows ? ` (the first ${rows} of ${length})` : ""),
    mark: !isAlone && swatch(n),
    labels: names.slice(0, rows),
    rows,
    draw,
    read: (time) => readingOf(episode, time, describe),
  };
}

/** A replay has no rewards of its own: any that there are belong to the recording. */
export function graphsOf(scene, seek, isReplay) {
  const isKnown = (column) =>
    scene.episodes.some((episode) => episode[column]) && !(isReplay && column === "rewards");
  const present = Object.keys(LINES).filter(isKnown);
  return [
    ...present.map((column) => lines(column, scene)),
    ...scene.episodes.map((episode, n) => actionRows(episode, n, scene)),
  ].map((kind) => graph(kind, scene, seek));
}
