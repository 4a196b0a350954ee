// A job's result in sentences and tables.

import { alertBox, button, h, muted, paged, section, table, warningBox } from "./dom.js";
import { number, percent, withInterval } from "./format.js";
import { valueText } from "./json.js";
import { plainWords } from "./labels.js";
import { action } from "./notices.js";
import { colour, rangeOf } from "./plots.js";
import { gateBadge, verdicts } from "./status.js";

const ROWS_PER_PAGE = 10;
const ENDINGS = {
  terminated: "terminated",
  truncated: "truncated",
  max_steps: "cut at the maximum steps",
};

/** The verdicts, the gate and the warnings. */
export function conclusions(result) {
  const { gate, warnings = [], diverged } = result;
  const sentences = (texts) =>
    h(
      "div",
      { class: "stack" },
      texts.map((text) => h("p", { class: "verdict" }, text)),
    );
  return [
    verdicts(result).length > 0 && paged(verdicts(result), 4, sentences),
    gate &&
      h(
        "p",
        {},
        gateBadge(gate),
        gate.reasons.map((reason) => [" ", plainWords(reason)]),
      ),
    warnings.map((warning) => warningBox(plainWords(warning))),
    diverged.length > 0 &&
      alertBox(
        `The simulator did not repeat itself, so the video shows another game than was scored: ${diverged[0].policy} differs on seed ${diverged[0].seed} by step ${diverged[0].step}.`,
      ),
  ];
}

/** `columns` gives the cell of an item under each title. */
function tableOf(items, columns) {
  const cells = (item) => Object.values(columns).map((cell) => cell(item));
  return paged(items, ROWS_PER_PAGE, (some) =>
    table(Object.keys(columns), some.map(cells), "stacked"),
  );
}

function rankingTable(ranking) {
  const keys = Object.keys(ranking[0].info ?? {});
  const hasSuccess = ranking.some((each) => "success_rate" in each);
  return tableOf(ranking, {
    Policy: (each) => each.policy,
    "Mean ± std": (each) => number(each.mean) + (each.episodes > 1 ? ` ± ${number(each.std)}` : ""),
    Min: (each) => number(each.min),
    Max: (each) => number(each.max),
    "IQM (95% interval)": (each) => withInterval(each.iqm, each.iqm_low, each.iqm_high),
    "Mean steps": (each) => number(each.mean_steps),
    ...(hasSuccess && {
      Success: (each) => ("success_rate" in each ? percent(each.success_rate) : "–"),
    }),
    ...Object.fromEntries(keys.map((key) => [`info.${key}`, (each) => number(each.info?.[key])])),
  });
}

function sweepTable(points, { field, values }) {
  const ends = (point) => [point.mean_low ?? point.mean, point.mean_high ?? point.mean];
  const [low, high] = rangeOf(points.flatMap(ends));
  const at = (value) => `${(100 * (value - low)) / (high - low)}%`;
  const intervalBar = (point) => {
    const [from, to] = ends(point);
    const color = colour(points.indexOf(point));
    return h(
      "div",
      { class: "interval", style: { color } },
      h("span", { style: { left: at(from), width: at(low + to - from) } }),
      h("i", { style: { left: at(point.mean) } }),
    );
  };
  const isBase = (point) => points.indexOf(point) % values.length === 0;
  return tableOf(points, {
    Policy: (point) => point.policy,
    [`Value of ${field.replace("env_kwargs.", "")}`]: (point) => valueText(point.value),
    "Mean (95% interval)": (point) => withInterval(point.mean, point.mean_low, point.mean_high),
    "": intervalBar,
    "Change (95% interval)": (point) =>
      isBase(point) ? "the base" : withInterval(point.change, point.change_low, point.change_high),
  });
}

const groupsTable = (groups) =>
  tableOf(groups, {
    Group: (group) => group.name,
    Runs: (group) => number(group.runs.length),
    Mean: (group) => number(group.mean),
    "IQM (95% interval)": (group) => withInterval(group.iqm, group.iqm_low, group.iqm_high),
  });

function episodesTable(episodes, render) {
  const content = tableOf(episodes, {
    Policy: (episode) => episode.policy,
    Seed: (episode) => String(episode.seed),
    Return: (episode) => number(episode.return),
    Steps: (episode) => number(episode.steps),
    Ending: (episode) => ENDINGS[episode.ended_by],
    "": (episode) =>
      button(
        "Render",
        action(() => render(episode)),
      ),
  });
  return h("details", {}, h("summary", {}, "Every episode"), content);
}

export function tables({ spec, result: { sweep, groups, ranking, episodes } }, render) {
  if (episodes.length === 1 && !episodes[0].info) return null;
  const change = "The change is from the first value, on the same seeds.";
  return [
    groups && section("Groups", groupsTable(groups)),
    sweep
      ? section("Sweep", muted(change), sweepTable(sweep, spec.sweep))
      : section("Summary", rankingTable(ranking)),
    episodesTable(episodes, render),
  ];
}
