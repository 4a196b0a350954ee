// One job: its progress, and then its video and its returns.

import { call, fileAddress, get, jobPath, submitAndShow } from "./api.js";
import {
  alertBox,
  fill,
  h,
  heading,
  link,
  number,
  repeat,
  reporting,
  section,
  table,
} from "./dom.js";
import { player } from "./player.js";
import { returnsPlot } from "./returns.js";
import { badge, isOpen, liveProgress, outcome, title } from "./status.js";

/** The same versions and rules, on one seed. */
function specFor(seed, { spec, versions }) {
  const pinned = (text) => (versions[text] ? `${text.split("@")[0]}@${versions[text]}` : text);
  const [policy, ...compare] = new Set([spec.policy, ...spec.compare.slice(0, 3)].map(pinned));
  const chosen = { seed, episodes: 1, keep: "all", until: null, gate: null, groups: {} };
  const fitting = Math.floor(4 / (1 + compare.length)); // A video shows at most 4 games.
  if (spec.sweep) chosen.sweep = { ...spec.sweep, values: spec.sweep.values.slice(0, fitting) };
  const video = spec.video ?? { overlays: ["score"] };
  return { ...spec, ...chosen, policy, compare, reward_model: pinned(spec.reward_model), video };
}

const ranking = (summaries) =>
  table(
    ["Policy", "Mean", "Spread", "Lowest", "Highest", "Interquartile mean (95%)"],
    summaries.map((s) => [
      s.policy,
      number(s.mean),
      s.episodes > 1 ? number(s.std) : "",
      ...[s.min, s.max].map(number),
      number(s.iqm) + (s.episodes > 1 ? ` (${number(s.iqm_low)} to ${number(s.iqm_high)})` : ""),
    ]),
  );

function files(job, errors, signal) {
  const parts = job.spec.recording ? {} : { trace: "trace.json", "episodes.csv": "episodes.csv" };
  const offered = job.result?.videos.length
    ? { video: `video.${job.spec.video.format}`, ...parts }
    : parts;
  const save = (part, name) =>
    reporting(errors, async () => {
      const href = await fileAddress(`${jobPath(job.id)}/${part}`, signal);
      h("a", { href, download: `${job.spec.policy}-${name}` }).click();
    });
  const remove = reporting(errors, async () => {
    if (!confirm("Remove this job and its files?")) return;
    await call("DELETE", jobPath(job.id));
    location.hash = "#/jobs";
  });
  return h(
    "div",
    { class: "row" },
    job.result &&
      Object.entries(offered).map(([part, name]) =>
        h("button", { onclick: save(part, name) }, `Save ${name}`),
      ),
    h("button", { onclick: remove }, "Remove"),
  );
}

async function ended(job, errors, signal) {
  const { result } = job;
  if (!result) {
    const again = link(`#/new?policy=${job.spec.policy}`, "Start another");
    return [
      h("p", { class: job.error && "error" }, outcome(job)),
      again,
      files(job, errors, signal),
    ];
  }
  const render = (seed) => reporting(errors, () => submitAndShow(specFor(seed, job)))();
  return [
    h("p", {}, outcome(job)),
    result.diverged.length > 0 &&
      alertBox(
        "The simulator did not repeat itself, so the video shows another game than was scored.",
      ),
    result.videos.length > 0 && (await player(job, errors, signal)),
    result.episodes.length > 1 &&
      section("Returns", returnsPlot(result, render), ranking(result.ranking)),
    files(job, errors, signal),
  ];
}

export async function jobView(id, signal) {
  let job = await get(jobPath(id));
  const [body, state, errors] = [
    h("div", { class: "stack" }),
    h("span", { role: "status" }),
    alertBox(),
  ];
  const live = liveProgress(job, errors);
  fill(body, isOpen(job) && live.element);
  repeat(signal, errors, async () => {
    if (isOpen(job)) job = await get(jobPath(id));
    if (state.textContent !== job.status) fill(state, badge(job));
    live.update(job);
    if (isOpen(job)) return 400;
    fill(body, await ended(job, errors, signal));
  });
  return [heading(title(job), state), errors, body];
}
