// The jobs, newest first, as posters.

import { fileAddress, get, jobPath, nullIfMissing } from "./api.js";
import { empty, h, heading, link, muted } from "./dom.js";
import { count, when } from "./format.js";
import { filter, liveList } from "./live-list.js";
import { environmentOf, settingsLine } from "./settings.js";
import {
  badge,
  gateBadge,
  isOpen,
  liveProgress,
  outcome,
  removeButton,
  title,
  verdicts,
} from "./status.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled", "unreadable"];
const MAX_FETCHED_EPISODES = 200;

/** Only a job's episodes tell whether they were cut, and a list leaves them out. */
async function withEpisodes(job) {
  const isSmall = job.result && job.progress.episodes <= MAX_FETCHED_EPISODES;
  return (isSmall && (await get(jobPath(job.id)).catch(nullIfMissing))) || job;
}

function poster(job, signal) {
  const path = job.result?.videos[0]?.poster;
  if (!path) return job.result ? "No video" : badge(job);
  const image = h("img", {
    alt: "",
    loading: "lazy",
    onerror: () => image.replaceWith("No poster"),
  });
  fileAddress(path, signal).then(
    (src) => (image.src = src),
    () => image.replaceWith("No poster"),
  );
  return image;
}

async function card(listed, refresh, signal) {
  const [job, environment] = await Promise.all([withEpisodes(listed), environmentOf(listed)]);
  const live = isOpen(job) ? liveProgress(job) : null;
  const [verdict, ...others] = verdicts(job.result);
  const warnings = job.result?.warnings?.length || job.result?.diverged.length;
  const element = h(
    "li",
    { class: "card" },
    h(
      "a",
      { href: `#/jobs/${job.id}` },
      h("div", { class: "poster" }, poster(job, signal)),
      h("h2", {}, title(job)),
    ),
    live?.element ?? h("p", {}, outcome(job)),
    verdict &&
      h(
        "p",
        {},
        verdict,
        others.length > 0 && ` The job has ${count(others.length, "more verdict")}.`,
      ),
    h(
      "p",
      {},
      gateBadge(job.result?.gate),
      warnings > 0 && h("span", { class: "badge warned" }, "has warnings"),
    ),
    job.spec && muted(settingsLine(job, environment)),
    muted(when(job.created_at)),
    job.status === "unreadable" && removeButton(job, refresh),
  );
  const update = (newer) => {
    live?.update(newer);
    return newer.status === job.status;
  };
  return { element, update };
}

async function firstSteps() {
  const { policies } = await get("/policies");
  return policies.length
    ? empty("No job yet. Play a policy into a video.", link("#/new", "Start a job"))
    : empty("Nothing here yet. Begin with a policy file.", link("#/policies", "Upload a policy"));
}

export async function galleryView(visit) {
  const names = (await get("/policies")).policies.map((policy) => policy.name);
  const jobs = {
    address: "/render-jobs?limit=24&view=summary",
    key: "jobs",
    filters: [
      filter("Policy", "policy", [...names, "random"], visit.query),
      filter("Status", "status", STATUSES, visit.query),
    ],
    makeCard: (job, refresh) => card(job, refresh, visit.signal),
    whenEmpty: firstSteps,
  };
  return [heading("Jobs", link("#/new", "New job", "button primary")), await liveList(jobs, visit)];
}
