// One job: its progress, and then its verdict, its video, its numbers and its files.

import { download, get, jobPath, nullIfMissing } from "./api.js";
import { alertBox, button, empty, fill, h, heading, link, muted, row, section } from "./dom.js";
import { action, poll } from "./notices.js";
import { player } from "./player.js";
import { renderEpisode } from "./rerun.js";
import { conclusions, tables } from "./results.js";
import { returnsPlot } from "./returns.js";
import { environmentOf, settingsLine, settingsList } from "./settings.js";
import { badge, isOpen, liveProgress, outcome, removeButton, title } from "./status.js";

const [OPEN_POLL_MILLISECONDS, ENDED_POLL_MILLISECONDS] = [400, 3000];

function files({ id, spec, result }, signal) {
  if (!result || spec.recording) return null;
  const parts = {
    trace: "trace.json",
    "episodes.csv": "episodes.csv",
    "summary.csv": "summary.csv",
  };
  const save = (part, name) => download(`${jobPath(id)}/${part}`, `${spec.policy}-${name}`, signal);
  return Object.entries(parts).map(([part, name]) =>
    button(
      `Save ${name}`,
      action(() => save(part, name)),
    ),
  );
}

/** For a job that plays an earlier job's episode again: whether it really is that episode. */
function repetition({ episodes }, query) {
  if (!query.has("from")) return null;
  const earlier = link(`#/jobs/${encodeURIComponent(query.get("from"))}`, "the earlier job", null);
  return episodes.some((episode) => episode.trajectory_sha256 === query.get("hash"))
    ? muted("This is the same episode as in ", earlier, ": their trajectory hashes are equal.")
    : alertBox(
        "This is not the same episode as in ",
        earlier,
        ": its trajectory hash differs. The simulator or the policy did not repeat itself.",
      );
}

async function endedView(job, { query, signal }) {
  const { result } = job;
  const buttons = row(
    link(`#/new?like=${job.id}`, "Start another"),
    files(job, signal),
    removeButton(job, () => (location.hash = "#/jobs")),
  );
  if (!result) return [h("p", { class: job.error && "error" }, outcome(job)), buttons];
  const render = (episode) => renderEpisode(job, episode);
  return [
    h("p", { class: "headline" }, outcome(job)),
    repetition(result, query),
    conclusions(result),
    result.videos.length > 0 && (await player(job, signal)),
    buttons,
    !result.replay && tables(job, render),
    result.episodes.length > 1 && section("Returns", returnsPlot(result, render)),
  ];
}

export async function jobView(id, visit) {
  const first = await get(jobPath(id));
  const environment = await environmentOf(first);
  const [body, status] = [h("div", { class: "stack" }), h("span", { role: "status" })];
  const live = liveProgress(first);
  let shownStatus;

  const show = async (job) => {
    live.update(job);
    if (job.status !== shownStatus) {
      if (!isOpen(job)) fill(body, await endedView(job, visit));
      else if (!shownStatus) fill(body, live.element);
      fill(status, badge(job));
      shownStatus = job.status;
    }
    return isOpen(job) ? OPEN_POLL_MILLISECONDS : ENDED_POLL_MILLISECONDS;
  };
  const look = async () => {
    const view = isOpen({ status: shownStatus }) ? "full" : "summary";
    const job = await get(`${jobPath(id)}?view=${view}`).catch(nullIfMissing);
    if (job) return show(job);
    fill(status);
    fill(body, empty("This job has been removed.", link("#/jobs", "See all jobs")));
  };
  poll(visit.signal, await show(first), look);
  return [
    heading(title(first), status),
    h("p", { class: "muted subtitle" }, settingsLine(first, environment)),
    body,
    section("Settings", settingsList(first, environment)),
  ];
}
