// The newest jobs, as posters.

import { call, fileAddress, get, jobPath } from "./api.js";
import { alertBox, empty, fill, h, heading, link, repeat, reporting, when } from "./dom.js";
import { badge, isOpen, liveProgress, outcome, title } from "./status.js";

const NEWEST = "/render-jobs?limit=24&view=summary";

function card(job, errors, signal) {
  const poster = job.result?.videos[0]?.poster;
  const picture = poster && h("img", { alt: "" });
  if (poster) reporting(errors, async () => (picture.src = await fileAddress(poster, signal)))();
  const live = isOpen(job) && liveProgress(job, errors);
  const isUnreadable = job.status === "unreadable";
  const remove = reporting(errors, async () => {
    if (!confirm("Remove this job and its files?")) return;
    await call("DELETE", jobPath(job.id));
    element.hidden = true;
  });
  const element = h(
    "li",
    { class: "card" },
    h(
      "a",
      { href: `#/jobs/${job.id}` },
      h("div", { class: "poster" }, picture ?? (job.result ? "No video" : badge(job))),
      h("h2", {}, title(job)),
    ),
    live ? live.element : h("p", {}, outcome(job)),
    h("p", { class: "muted" }, when(job.created_at)),
    isUnreadable && h("button", { onclick: remove }, "Remove"),
  );
  return { element, status: job.status, update: live.update };
}

async function firstSteps() {
  const { policies } = await get("/policies");
  return policies.length
    ? empty("No job yet. Play a policy into a video.", link("#/new", "Start a job"))
    : empty("Nothing here yet. Begin with a policy file.", link("#/policies", "Upload a policy"));
}

export async function galleryView(signal) {
  const [list, errors, notice] = [h("ul", { class: "grid" }), alertBox(), h("div")];
  const cards = new Map();

  const show = (jobs) => {
    for (const job of jobs) {
      const known = cards.get(job.id);
      if (known?.status === job.status) {
        known.update?.(job);
        continue;
      }
      const made = card(job, errors, signal);
      const nextOlder = [...cards.keys()].sort().findLast((id) => id < job.id);
      if (known) known.element.replaceWith(made.element);
      else list.insertBefore(made.element, cards.get(nextOlder)?.element ?? null);
      cards.set(job.id, made);
      fill(notice);
    }
  };

  const older = h("button", {}, "Show older jobs");
  let next;
  const turnTo = async (address) => {
    const page = await get(address);
    show(page.jobs);
    older.hidden = !(next = page.next);
  };
  older.onclick = reporting(errors, () => turnTo(next));
  await turnTo(NEWEST);
  if (!cards.size) fill(notice, await firstSteps());

  repeat(signal, errors, async () => {
    const { jobs } = await get(NEWEST);
    show(jobs);
    return jobs.some(isOpen) ? 700 : 3000;
  });
  return [heading("Jobs", link("#/new", "New job", "button primary")), errors, notice, list, older];
}
