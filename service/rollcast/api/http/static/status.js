// A job in a few words.

import { call, jobPath } from "./api.js";
import { count, fill, h, number, reporting } from "./dom.js";

export const isOpen = (job) => ["queued", "running"].includes(job.status);

export const title = ({ id, spec }) => (spec ? [spec.policy, ...spec.compare].join(" vs ") : id);

export const badge = (job) => h("span", { class: `badge ${job.status}` }, job.status);

export function outcome({ result, error, spec }) {
  if (!result) return error ?? "It was cancelled before it ended.";
  if (result.replay) {
    const { steps, differing_steps, recorded } = result.replay;
    return `Agrees with ${recorded} on ${number(steps - differing_steps)} of ${count(steps, "step")}`;
  }
  const { mean, min, max, episodes, mean_steps } = result.summary;
  if (episodes === 1 && !spec.until)
    return `Scored ${number(mean)} in ${count(mean_steps, "step")}`;
  const kept = number(spec.keep === "worst" ? min : max);
  const words = { true: "Found", false: "Not found. The best was", null: `The ${spec.keep} was` };
  const filmed =
    result.kept === null ? "" : `. ${words[result.found]} ${kept}, on seed ${result.kept}`;
  return `Mean ${number(mean)} over ${count(episodes, "episode")}${filmed}`;
}

/** A bar and a button that stay in place, so that an update never takes the focus away. */
export function liveProgress(job, errors) {
  const bar = h("progress", { "aria-label": "Progress" });
  const words = h("p", { class: "muted" });
  const cancel = reporting(errors, () => call("POST", `${jobPath(job.id)}/cancel`));
  const update = ({ status, progress: { stage, episodes, of_episodes, steps } }) => {
    if (episodes) Object.assign(bar, { max: of_episodes, value: episodes });
    else bar.removeAttribute("value");
    const doing = `${stage === "filming" ? "Filming" : "Playing"}: ${count(steps, "step")}`;
    const done = of_episodes > 1 ? `, ${number(episodes)} of ${number(of_episodes)} episodes` : "";
    fill(words, status === "queued" ? "Waiting for a worker" : doing + done);
  };
  update(job);
  const element = h(
    "div",
    { class: "live" },
    bar,
    words,
    h("button", { onclick: cancel }, "Cancel"),
  );
  return { element, update };
}
