// Shows the view that the address names.

import { alertBox, fill, heading, link, muted, row } from "./dom.js";
import { galleryView } from "./gallery.js";
import { jobView } from "./job.js";
import { newJobView } from "./new-job.js";
import { clearNotices, errorContent, poll } from "./notices.js";
import { policiesView } from "./policies.js";
import { policyView } from "./policy.js";
import { recordingsView } from "./recordings.js";

const main = document.querySelector("main");
const places = new Map();
let [leaving, place] = [new AbortController(), {}];

/** What Back and Forward return to: how far this history entry was scrolled and paged. */
function currentPlace() {
  if (!history.state) history.replaceState(Math.random(), "");
  if (!places.has(history.state)) places.set(history.state, { scroll: 0, pages: 1 });
  return places.get(history.state);
}

async function chooseView(area, name, visit) {
  if (area === "new") return newJobView(visit);
  if (area === "recordings") return recordingsView(visit);
  if (area === "policies")
    return name ? policyView(decodeURIComponent(name), visit) : policiesView(visit);
  return name ? jobView(name, visit) : galleryView(visit);
}

const failureView = (error) => [
  heading("This cannot be shown"),
  alertBox(errorContent(error, show)),
  error.isTemporary
    ? muted("Trying again…")
    : row(link("#/jobs", "See all jobs"), link("#/policies", "See all policies")),
];

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  place.scroll = scrollY;
  place = currentPlace();
  const { scroll } = place;
  const [path, query] = location.hash.slice(2).split("?");
  const [area, name] = (path || "jobs").split("/");
  main.inert = true; // The view that is being left must start nothing more.
  const visit = { query: new URLSearchParams(query), signal, place };
  const content = await chooseView(area, name, visit).catch((error) => {
    if (error.isTemporary) poll(signal, 2000, show);
    return failureView(error);
  });
  if (signal.aborted) return;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${area}` ? "page" : null;
  }
  fill(main, content).inert = false;
  document.title = `${main.querySelector("h1").textContent} · Rollcast`;
  main.focus({ preventScroll: true });
  scrollTo(0, scroll);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  clearNotices();
  show();
});
show();
