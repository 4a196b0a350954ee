// Graphs over the time of one episode of a video. Each is also a slider that seeks it.

import { fill, h, number } from "./dom.js";

// They stand out on light and on dark.
export const COLOURS = ["#3b82f6", "#e8830c", "#14a06e", "#c65ad8"];

const [WIDTH, HEIGHT] = [1200, 200];
const STEPS_A_KEY = {
  ArrowLeft: -1,
  ArrowRight: 1,
  PageDown: -25,
  PageUp: 25,
  Home: -Infinity,
  End: Infinity,
};
const MOST_ROWS = 18;

export function rangeOf(series) {
  const all = series.flat();
  const low = all.reduce((a, b) => Math.min(a, b), 0);
  const high = all.reduce((a, b) => Math.max(a, b), 0);
  return [low, high > low ? high : 1];
}

export const legend = (texts) =>
  h(
    "span",
    { class: "legend" },
    texts.map((text, n) =>
      h("span", {}, h("i", { style: { background: COLOURS[n % COLOURS.length] } }), text),
    ),
  );

/** The last decision that the video had reached by `time`. */
function stepAt({ seconds, rewards }, time) {
  let [low, high] = [0, rewards.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    [low, high] = seconds[middle] <= time ? [middle, high] : [low, middle - 1];
  }
  return low;
}

function graph({ title, ticks, rows, draw, read }, { start, end, cast }, seek) {
  const canvas = h("canvas", { width: WIDTH, height: HEIGHT });
  draw(canvas.getContext("2d"), (time) => (WIDTH * (time - start)) / (end - start));
  const [head, reading] = [h("div", { class: "playhead" }), h("output", { "aria-live": "off" })];
  const longest = cast.reduce((a, b) => (b.rewards.length > a.rewards.length ? b : a));
  const lastStep = longest.rewards.length - 1;
  let step = 0;

  const point = ({ buttons, clientX }) => {
    const { left, width } = canvas.getBoundingClientRect();
    const share = Math.min(Math.max((clientX - left) / width, 0), 0.999);
    if (buttons) seek(start + share * (end - start));
  };
  const onkeydown = (event) => {
    if (!(event.key in STEPS_A_KEY)) return;
    event.preventDefault();
    step = Math.min(Math.max(step + STEPS_A_KEY[event.key], 0), lastStep);
    seek(longest.seconds[step]);
  };
  const slider = h(
    "div",
    {
      class: "plot",
      role: "slider",
      tabindex: 0,
      "aria-label": title,
      "aria-valuemax": lastStep,
      style: rows ? { height: `${rows * 15}px` } : {},
      onpointerdown: point,
      onpointermove: point,
      onkeydown,
    },
    canvas,
    head,
  );

  const labels = h(
    "div",
    { class: rows ? "ticks names" : "ticks" },
    ticks.map((tick) => h("span", {}, tick)),
  );
  return {
    element: h(
      "figure",
      { class: "card" },
      h("figcaption", {}, title, reading),
      h("div", { class: "axes" }, labels, slider),
    ),
    moveTo(time) {
      head.style.left = `${Math.min(100, (100 * (time - start)) / (end - start))}%`;
      slider.ariaValueNow = step = stepAt(longest, time);
      fill(reading, read(time));
    },
  };
}

/** A line for each policy. */
function lines(title, column, cast) {
  const [low, high] = rangeOf(cast.map((episode) => episode[column] ?? []));
  const draw = (pen, x) =>
    cast.forEach((episode, n) => {
      Object.assign(pen, { strokeStyle: COLOURS[n], lineWidth: 3.5, lineJoin: "round" });
      pen.beginPath();
      episode[column]?.forEach((value, step) => {
        const y = HEIGHT - 3 - ((HEIGHT - 6) * (value - low)) / (high - low);
        pen.lineTo(x(episode.seconds[step]), y);
        pen.lineTo(x(episode.seconds[step + 1]), y);
      });
      pen.stroke();
    });
  const read = (time) =>
    legend(cast.map((episode) => number(episode[column]?.[stepAt(episode, time)])));
  return { title, ticks: [number(high), number(low)], draw, read };
}

/** What each action weighed at each step, from 0 to 1, and what that weight is. */
function weightsOf({ probabilities, q_values: qValues, actions, action_names: names }) {
  const spread = (values, all) => {
    const [low, high] = [
      all.reduce((a, b) => Math.min(a, b)),
      all.reduce((a, b) => Math.max(a, b)),
    ];
    return values.map((value) => (value - low) / (high - low || 1));
  };
  if (probabilities) return ["Action probabilities", probabilities];
  if (qValues) return ["Q values", qValues.map((row) => spread(row, row))];
  if (!Array.isArray(actions[0]))
    return ["Actions", actions.map((a) => names.map((_, n) => Number(n === a)))];
  const extremes = rangeOf([actions.flat(Infinity)]);
  return ["Actions", actions.map((row) => spread(row.flat(Infinity), extremes))];
}

/** A row for each action, stronger where it weighed more. */
function strips(episode, n, isAlone) {
  const [kind, weights] = weightsOf(episode);
  const rows = Math.min(weights[0].length, MOST_ROWS);
  const names = weights[0].map((_, row) =>
    episode.action_names.length === weights[0].length ? episode.action_names[row] : `a${row}`,
  );
  const draw = (pen, x) => {
    pen.fillStyle = COLOURS[n];
    weights.forEach((row, step) =>
      row.slice(0, rows).forEach((weight, action) => {
        const [left, right] = [x(episode.seconds[step]), x(episode.seconds[step + 1])];
        pen.globalAlpha = weight;
        pen.fillRect(left, (HEIGHT * action) / rows, right - left, (0.9 * HEIGHT) / rows);
      }),
    );
  };
  const read = (time) => {
    const step = stepAt(episode, time);
    const action = episode.actions[step];
    if (Array.isArray(action)) return action.flat(Infinity).slice(0, 4).map(number).join("  ");
    const weight = (episode.probabilities ?? episode.q_values)?.[step][action];
    return [names[action] ?? number(action), weight !== undefined && ` ${number(weight)}`];
  };
  return {
    title: isAlone ? kind : `${kind}: ${episode.policy}`,
    ticks: names.slice(0, rows),
    rows,
    draw,
    read,
  };
}

export function graphsOf(scene, seek) {
  const { cast } = scene;
  const columns = { rewards: "Reward", values: "Value", predicted_rewards: "Predicted reward" };
  const present = Object.keys(columns).filter((column) => cast.some((episode) => episode[column]));
  return [
    ...present.map((column) => lines(columns[column], column, cast)),
    ...cast.map((episode, n) => strips(episode, n, cast.length === 1)),
  ].map((kind) => graph(kind, scene, seek));
}
