// A job in a few words, and the buttons that stop and remove it.

import { call, jobPath } from "./api.js";
import { button, fill, h, muted } from "./dom.js";
import { count, number } from "./format.js";
import { plainWords } from "./labels.js";
import { action } from "./notices.js";

const MAX_NAMED_POLICIES = 4;

export const isOpen = (job) => ["queued", "running"].includes(job.status);

export function title({ id, spec }) {
  if (!spec) return id;
  if (spec.recording) return `${spec.policy} replays a recording`;
  if (spec.compare.length >= MAX_NAMED_POLICIES)
    return `${spec.policy} vs ${spec.compare.length} others`;
  return [spec.policy, ...spec.compare].join(" vs ");
}

export const badge = (job) => h("span", { class: `badge ${job.status}` }, job.status);

export const gateBadge = (gate) =>
  gate &&
  h(
    "span",
    { class: `badge ${gate.passed ? "succeeded" : "failed"}` },
    gate.passed ? "gate passed" : "gate failed",
  );

export const verdicts = (result) =>
  (result?.group_comparisons ?? result?.comparisons ?? []).map((each) => each.verdict);

function agreement({ steps, differing_steps, recorded, first_difference: first }) {
  const agrees = `Agrees with ${recorded} on ${number(steps - differing_steps)} of ${count(steps, "step")}.`;
  return first === null ? agrees : `${agrees} The first difference is at step ${first}.`;
}

function scores({ summary, ranking, sweep }) {
  const { mean, episodes, mean_steps } = summary;
  const over = `over ${count(episodes, "episode")}`;
  if (ranking.length === 1) {
    return episodes === 1
      ? `Scored ${number(mean)} in ${count(mean_steps, "step")}.`
      : `Mean ${number(mean)} ${over}.`;
  }
  const opening = episodes === 1 ? "Scores" : `Mean scores ${over}`;
  const named = ({ policy, mean: score }) => `${number(score)} for ${policy}`;
  return sweep || ranking.length > MAX_NAMED_POLICIES
    ? `${opening} range from ${named(ranking.at(-1))} to ${named(ranking[0])}.`
    : `${opening}: ${ranking.map(named).join(", ")}.`;
}

function selection({ kept, found, summary, ranking }, { keep }) {
  if (kept === null) return null;
  const whose = ranking.length > 1 ? ` of ${summary.policy}` : "";
  const opening = {
    true: "Found",
    false: `Not found. The best${whose} was`,
    null: `The ${keep}${whose} was`,
  };
  return `${opening[found]} ${number(keep === "worst" ? summary.min : summary.max)}, on seed ${kept}.`;
}

/** Says which episodes did not reach an end of their own. */
function cuts({ episodes = [] }) {
  const endings = {
    max_steps: "cut at the maximum steps",
    truncated: "truncated by the environment's own limit",
  };
  return Object.entries(endings).map(([ending, words]) => {
    const n = episodes.filter((episode) => episode.ended_by === ending).length;
    if (episodes.length === 1) return n && `It was ${words}.`;
    return (
      n &&
      `Of ${count(episodes.length, "episode")}, ${number(n)} ${n === 1 ? "was" : "were"} ${words}.`
    );
  });
}

export function outcome({ result, error, spec }) {
  if (!result) return error ? plainWords(error) : "It was cancelled before it ended.";
  if (result.replay) return agreement(result.replay);
  return [scores(result), selection(result, spec), ...cuts(result)].filter(Boolean).join(" ");
}

export function progressText({ status, progress: { stage, episodes, of_episodes, steps } }) {
  if (status === "queued") return "Waiting for a worker";
  const doing = `${stage === "filming" ? "Recording the video" : "Playing"}: ${count(steps, "step")}`;
  return of_episodes > 1
    ? `${doing}, ${number(episodes)} of ${number(of_episodes)} episodes`
    : doing;
}

/** A bar and a button that stay in place, so that an update never takes the focus away. */
export function liveProgress(job) {
  const [bar, words] = [h("progress", { "aria-label": "Progress" }), muted()];
  const cancel = button(
    "Cancel",
    action(() => call("POST", `${jobPath(job.id)}/cancel`)),
  );
  const update = (newer) => {
    const { episodes, of_episodes } = newer.progress;
    if (episodes) Object.assign(bar, { max: of_episodes, value: episodes });
    else bar.removeAttribute("value");
    fill(words, progressText(newer));
  };
  update(job);
  return { element: h("div", { class: "live" }, bar, words, cancel), update };
}

export function removeButton(job, afterwards) {
  const remove = async () => {
    if (!confirm("Remove this job and its files?")) return;
    await call("DELETE", jobPath(job.id));
    await afterwards();
  };
  return button("Remove", action(remove));
}
