// The gate of a promotion. Its rules are those of `promotion.py` in the Python client.

import { call, get, jobPath } from "./api.js";
import { fill, h, muted } from "./dom.js";
import { count } from "./format.js";
import { sleep } from "./notices.js";
import { isOpen, progressText } from "./status.js";

export const [EPISODES, RECORDINGS] = [100, 20];

const POLL_MILLISECONDS = 400;
const MAX_PAGE_SIZE = 200;
const MAX_CONSIDERED_RECORDINGS = 1000;
const MIN_RECORDED_STEPS = 100;

const isWhole = ({ ended_by }) => ["reset", "leave"].includes(ended_by);

/** The newest whole episodes, and then the longest others. A probe's have only one step. */
const byPreference = (a, b) =>
  isWhole(b) - isWhole(a) || (!isWhole(a) && b.steps - a.steps) || (a.id < b.id ? 1 : -1);

async function chooseRecordings(rivals, wanted) {
  const newestOf = async (policy) => {
    const found = [];
    let next = `/recordings?${new URLSearchParams({ policy, limit: MAX_PAGE_SIZE })}`;
    while (next && found.length < Math.max(wanted, MAX_CONSIDERED_RECORDINGS)) {
      const page = await get(next);
      found.push(...page.recordings);
      next = page.next;
    }
    return found;
  };
  const ranked = (await Promise.all(rivals.map(newestOf))).flat().sort(byPreference);
  const ids = ranked.slice(0, wanted).map((recording) => recording.id);
  if (ids.length) return ids;
  throw new Error(
    `There are no recordings of ${rivals.join(" or ")}. A server makes them with \`--record\`.`,
  );
}

/** Waits out a server that is away, because the jobs go on without it. */
async function waitFor(id, onProgress, signal) {
  while (!signal.aborted) {
    const job = await get(`${jobPath(id)}?view=summary`).catch((error) => {
      if (!error.isTemporary) throw error;
      onProgress(error.message);
    });
    if (job?.result && !signal.aborted) return job;
    if (job && !job.result && !isOpen(job)) {
      throw new Error(
        `The gate's job ended as ${job.status}, so nothing was promoted. ${job.error ?? ""}`,
      );
    }
    if (job) onProgress(progressText(job));
    await sleep(POLL_MILLISECONDS);
  }
  throw new Error("The gate was cancelled, so nothing was promoted.");
}

/** Runs jobs without video. If one fails or `signal` is aborted, it cancels the others. */
async function runJobs(specs, progress, signal) {
  const [ids, jobs, words] = [[], [], muted()];
  try {
    for (const spec of specs)
      ids.push((await call("POST", "/render-jobs", { ...spec, video: null })).id);
    const linkTo = (id, n) => h("a", { href: `#/jobs/${id}`, target: "_blank" }, `job ${n + 1}`);
    const kind = specs[0].recording ? "Replays:" : "Evaluation:";
    progress.append(h("p", { class: "row" }, kind, ids.map(linkTo)), words);
    for (const id of ids) jobs.push(await waitFor(id, (text) => fill(words, text), signal));
    return jobs;
  } finally {
    words.remove();
    await Promise.allSettled(
      ids.slice(jobs.length).map((id) => call("POST", `${jobPath(id)}/cancel`)),
    );
  }
}

function agreementReasons(jobs, minimum) {
  const total = (key) => jobs.reduce((sum, job) => sum + job.result.replay[key], 0);
  const agreement = (total("steps") - total("differing_steps")) / total("steps");
  const over = count(total("steps"), "recorded step");
  if (agreement >= minimum) {
    const tooFew = `${over} are too few to judge by. A gate needs ${MIN_RECORDED_STEPS}.`;
    return total("steps") < MIN_RECORDED_STEPS ? [tooFew] : [];
  }
  return [
    `The agreement over ${over} is ${Number(agreement.toPrecision(6))}, which is below the minimum of ${minimum}.`,
  ];
}

/**
 * Judges `policy` by the conditions among the form's `values`, and throws if it fails them.
 * `rivals` are the alias's other versions. Returns the note for the history.
 */
export async function runGate(policy, rivals, values, progress, signal) {
  const given = (name) => (values[name] === "" ? null : Number(values[name]));
  const gate = { min_mean: given("gate.min_mean"), max_regression: given("gate.max_regression") };
  const minimum = given("gate.min_agreement");
  const isOnReturns = Object.values(gate).some((value) => value !== null);
  if (values.episodes && !isOnReturns)
    throw new Error("Episodes: needs a gate with min_mean or max_regression.");
  if ((values.recordings || values.tolerance) && minimum === null) {
    throw new Error(
      `${values.recordings ? "Recordings" : "Tolerance"}: needs a gate with min_agreement.`,
    );
  }
  if (!rivals.length && (minimum !== null || gate.max_regression !== null)) {
    throw new Error("This alias has no other version to compare with.");
  }

  fill(progress);
  const [jobs, reasons] = [[], []];
  if (minimum !== null) {
    const ids = await chooseRecordings(rivals, given("recordings") ?? RECORDINGS);
    const specs = ids.map((recording) => ({ policy, recording, tolerance: given("tolerance") }));
    jobs.push(...(await runJobs(specs, progress, signal)));
    reasons.push(...agreementReasons(jobs, minimum));
  }
  if (isOnReturns) {
    const spec = { policy, compare: rivals, episodes: given("episodes") ?? EPISODES, gate };
    jobs.push(...(await runJobs([spec], progress, signal)));
    reasons.push(...jobs.at(-1).result.gate.reasons);
  }
  if (reasons.length)
    throw new Error(`The gate failed, so nothing was promoted. ${reasons.join(" ")}`);
  return jobs.length ? `Passed the gate of job ${jobs.at(-1).id}.` : "";
}
