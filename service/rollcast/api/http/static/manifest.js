// What a version is, how it was checked, and what its export assumed.

import { alertBox, code, facts, h, muted } from "./dom.js";
import { count, describeSpace, number } from "./format.js";
import { plainWords } from "./labels.js";

export function overview({ environment, provenance, action_names: names, ...manifest }) {
  return facts([
    ["Environment", environment.id ?? "None. A job must name one."],
    ["Observes", describeSpace(manifest.observation_space)],
    ["Chooses", describeSpace(manifest.action_space) + (names ? `: ${names.join(", ")}` : "")],
    ["By default", manifest.default_mode === "greedy" ? "Greedy" : "Sampled"],
    manifest.state_size > 0 && ["Remembers", count(manifest.state_size, "number")],
    ["Source", `${provenance.source} (${provenance.framework} ${provenance.algorithm})`],
  ]);
}

const REFERENCES = {
  framework: "the framework's own actions",
  original_file: "the original file",
  own_module: "its author's own module",
  reconstruction: "Rollcast's reconstruction of the network (not the framework itself)",
};

const mean = (values) => number(values.reduce((sum, value) => sum + value) / values.length);

function comparison({ returns, random_returns, max_steps, cut_short, verdict }) {
  const limit = cut_short ? ` of at most ${count(max_steps, "step")}` : "";
  const doubt = verdict === "inconclusive" ? ". Too short to tell which is better" : "";
  const episodes = count(returns.length, "episode") + limit;
  return `A mean of ${mean(returns)} in ${episodes}, against ${mean(random_returns)}${doubt}`;
}

export function checks({ checked, played }) {
  const reference = REFERENCES[checked?.compared_with] ?? "its source";
  const graph =
    checked &&
    `Matches ${reference} on ${count(checked.rows, "input")}, to within ${checked.largest_error}`;
  const trial = played && `Scored ${number(played.score)} in ${count(played.steps, "step")}`;
  const baseline = played?.baseline;
  return facts([
    ["Graph", graph ?? "Not checked"],
    ["Trial episode", trial ?? "Not played"],
    baseline && ["Beside random play", comparison(baseline)],
    baseline?.warning && ["Warning", alertBox(plainWords(baseline.warning))],
  ]);
}

export function assumptions({ assumed, overridden, notes }) {
  const lines = [
    ...assumed.map(({ key, value, reason }) => [code(`${key}=${value}`), " ", plainWords(reason)]),
    ...Object.entries(overridden).map((pair) => [code(pair.join("=")), " was set at export"]),
    ...notes.map(plainWords),
  ];
  if (!lines.length) return muted("None: the checkpoint said everything.");
  return h(
    "ul",
    {},
    lines.map((line) => h("li", {}, line)),
  );
}

/** The mean return of the episodes that were played at export, and how many there were. */
export function exportScore({ played }) {
  if (!played) return "not played";
  const { returns = [played.score], cut_short } = played.baseline ?? {};
  const isCut = cut_short ?? played.ended_by === "max_steps";
  return [mean(returns), muted(count(returns.length, "episode"), isCut ? ", cut short" : "")];
}
