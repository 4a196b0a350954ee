// The page's names for the API's fields, and the server's messages in those names.

import { code } from "./dom.js";

export const LABELS = {
  policy: "Policy",
  compare: "Compare with",
  env: "Environment",
  env_kwargs: "Environment arguments",
  env_wrappers: "Environment wrappers",
  episodes: "Episodes",
  keep: "Episodes to show",
  seed: "First seed",
  max_steps: "Maximum steps",
  mode: "Actions",
  skip_resets: "Skipped resets",
  random_actions: "Random actions",
  action_delay: "Action delay",
  observation_noise: "Observation noise",
  info_keys: "Info keys",
  reward_model: "Reward model",
  groups: "Groups",
  recording: "Recording",
  tolerance: "Tolerance",
  weights: "Weights",
  "until.min_return": "Search for a return of",
  "until.max_episodes": "Search episodes",
  "until.max_seconds": "Search seconds",
  "sweep.field": "Setting to sweep",
  "sweep.values": "Values to sweep",
  "gate.min_mean": "Minimum mean return",
  "gate.max_regression": "Maximum regression",
  "gate.min_agreement": "Minimum agreement",
  "video.format": "Format",
  "video.overlays": "Overlays",
  "video.scale": "Scale",
  "video.width": "Width",
  "video.height": "Height",
  "video.theme": "Theme",
  "video.title": "Title",
  "video.hold": "Seconds on the last frame",
  "video.start_step": "First step",
  "video.end_step": "Last step",
  "video.around": "Around the first",
  "video.around_seconds": "Seconds on each side",
  "video.stills": "Stills",
};

export const EVENT_NAMES = {
  life_lost: "life lost",
  reward: "reward",
  value_drop: "value drop",
  end: "end",
};

// Advice for the command line, and what takes its place here.
const ADVICE = [
  [/^Bad request: /, ""],
  [/ Use --force if the games are ready for it\./, ""],
  [/Name one with --to\./, "Choose one under “Go back to”."],
  [/Input should be a valid integer.*/, "must be a whole number"],
  [/Input should be/, "must be"],
  [/needs an event in around/, "needs an event under “Around the first”"],
  [/\b(life_lost|value_drop) event/, (_, kind) => `${EVENT_NAMES[kind]} event`],
  [
    /^(\S+) is not what If-Match expects.*/,
    "Somebody has moved $1 meanwhile, so nothing was changed. Look at it again before you retry.",
  ],
];

// A name such as `seed` is also a plain word, so it counts only at the start or in backticks.
const FIELD = /^[a-z_.]+(?=:| ×| is )|`[a-z_.]+`|(?<![\w.@'-])[a-z]+(?:[._][a-z]+)+(?![\w@'-])/g;

function withLabel(text, offset) {
  const name = text.replaceAll("`", "");
  const label = LABELS[name] ?? LABELS[`video.${name}`] ?? LABELS[`gate.${name}`];
  if (!label) return text;
  return offset ? `“${label}”` : label;
}

/** A message from the server, as text and `code` elements. */
export function plainWords(message) {
  const advised = ADVICE.reduce((text, [old, better]) => text.replace(old, better), message);
  // That message lists what to type, which is no label.
  const isTyped = (offset) => offset > 0 && message.includes("cannot be swept");
  const labelled = (text, offset) => (isTyped(offset) ? text : withLabel(text, offset));
  const parts = advised.replace(FIELD, labelled).split(/`([^`]*)`/);
  return parts.map((part, n) => (n % 2 ? code(part) : part));
}
