// New jobs that play one episode of an earlier job again, with the versions that played it.

import { get, recordingPath, submitAndShow, verbatimSpec } from "./api.js";
import { pinned } from "./settings.js";

export const DIFFERENCE = "other action";

const MAX_SIDE_BY_SIDE = 4;
const STEPS_AROUND = 30;
const EXPLAINING_OVERLAYS = ["saliency", "score", "actions", "value", "events"];
const NO_CLIP = { start_step: null, end_step: null, around: null, around_seconds: null };

/** A result lists each policy at each swept value, in the order of the job's settings. */
function variantsOf({ spec, result }) {
  const names = [...new Set(result.episodes.map((episode) => episode.policy))];
  const [policies, values] = [[spec.policy, ...spec.compare], spec.sweep?.values.length ?? 1];
  const variant = (n) => ({ policy: policies[Math.floor(n / values)], valueIndex: n % values });
  return new Map(names.map((name, n) => [name, variant(n)]));
}

/** The names in a result that stand for the random policy, which has no decision to explain. */
export function randomNames(job) {
  const variants = [...variantsOf(job)];
  return variants
    .filter(([, { policy }]) => !Object.hasOwn(job.versions, policy))
    .map(([name]) => name);
}

/** The settings for some policies on one seed, at one of the sweep's values. */
function oneEpisode({ sweep, ...spec }, versions, policies, seed, valueIndex) {
  const [policy, ...compare] = new Set(policies.map((text) => pinned(text, versions)));
  const chosen = {
    policy,
    compare,
    seed,
    episodes: 1,
    keep: "all",
    until: null,
    gate: null,
    groups: {},
  };
  if (sweep) {
    const [value, argument] = [
      sweep.values[valueIndex],
      sweep.field.match(/^env_kwargs\.(.*)/)?.[1],
    ];
    if (argument) chosen.env_kwargs = { ...spec.env_kwargs, [argument]: value };
    else chosen[sweep.field] = value;
  }
  return { ...spec, ...chosen, reward_model: pinned(spec.reward_model, versions) };
}

/** The new job's address holds the episode's hash, so that its screen can check it. */
const submitFor = (episode, job, spec) =>
  submitAndShow(spec, { from: job.id, hash: episode.trajectory_sha256 });

/** Shows a whole episode, beside the other policies if they fit. */
export async function renderEpisode(job, episode) {
  const spec = await verbatimSpec(job.id);
  const { policy, valueIndex } = variantsOf(job).get(episode.policy);
  let policies = [spec.policy, ...spec.compare];
  if (policies.length > MAX_SIDE_BY_SIDE) {
    // The random policy plays in the environment of the first stored one.
    const isStored = (text) => Object.hasOwn(job.versions, text);
    policies = isStored(policy) ? [policy] : [policy, policies.find(isStored)];
  }
  const video = { ...(spec.video ?? { overlays: ["score"] }), ...NO_CLIP };
  await submitFor(episode, job, {
    ...oneEpisode(spec, job.versions, policies, episode.seed, valueIndex),
    video,
  });
}

function videoAround({ kind, step }, video) {
  return {
    ...video,
    format: video.format === "webm" ? "webm" : "mp4",
    enlarge: video.scale === 1 && !video.width && !video.height,
    stills: null,
    overlays: EXPLAINING_OVERLAYS,
    around: kind,
    start_step: step,
    end_step: null,
  };
}

async function explainReplay(job, spec, event) {
  const { preprocessed } = await get(recordingPath(spec.recording));
  if (preprocessed)
    throw new Error("Saliency needs raw observations, which the game did not send.");
  // A recording has no frame after its last decision.
  const step = Math.min(event.step, job.result.replay.steps - 1);
  const video = videoAround({ ...event, step }, spec.video);
  // The score is the recording's, and would pass for the replayed version's.
  video.overlays = video.overlays.filter((name) => name !== "score");
  if (event.kind === DIFFERENCE) {
    const [start_step, end_step] = [Math.max(0, step - STEPS_AROUND), step + STEPS_AROUND];
    Object.assign(video, NO_CLIP, { start_step, end_step });
  }
  const settings = {
    policy: pinned(spec.policy, job.versions),
    max_steps: job.result.replay.steps,
    gate: null,
    video,
  };
  await submitFor(job.result.episodes[0], job, { ...spec, ...settings });
}

/** Shows the seconds around an event with saliency, for the policy whose event it is. */
export async function explainEvent(job, event) {
  const spec = await verbatimSpec(job.id);
  if (spec.recording) return explainReplay(job, spec, event);
  const episode = job.result.episodes.find(
    ({ policy, seed }) => policy === event.policy && seed === event.seed,
  );
  const { policy, valueIndex } = variantsOf(job).get(event.policy);
  const settings = oneEpisode(spec, job.versions, [policy], event.seed, valueIndex);
  await submitFor(episode, job, { ...settings, video: videoAround(event, spec.video) });
}
