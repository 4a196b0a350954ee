// Shows the view that the address names.

import { hasToken, setToken } from "./api.js";
import { alertBox, fill, h, heading, link } from "./dom.js";
import { galleryView } from "./gallery.js";
import { jobView } from "./job.js";
import { newJobView } from "./new-job.js";
import { policiesView } from "./policies.js";
import { policyView } from "./policy.js";

const main = document.querySelector("main");
let leaving = new AbortController();

function chooseView(area, name, query, signal) {
  if (area === "new") return newJobView(new URLSearchParams(query));
  if (area === "policies") return name ? policyView(decodeURIComponent(name)) : policiesView();
  return name ? jobView(name, signal) : galleryView(signal);
}

function tokenView(problem) {
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value);
    show();
  };
  const wrong = problem.status === 403 ? problem.message : "That is not this server's token.";
  return [
    heading("This server needs its token"),
    h(
      "form",
      { class: "card", onsubmit },
      h("label", {}, "Token", input),
      h("p", { class: "muted" }, "It is kept until this tab closes."),
      hasToken() && alertBox(wrong),
      h("button", { class: "primary" }, "Go on"),
    ),
  ];
}

function failureView(error) {
  if (error.status === 401 || error.status === 403) return tokenView(error);
  return [heading("This cannot be shown"), alertBox(error.message), link("#/jobs", "See all jobs")];
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = location.hash.slice(2).split("?");
  const [area, name] = (path || "jobs").split("/");
  const content = await (async () => chooseView(area, name, query, signal))().catch(failureView);
  if (signal.aborted) return;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${area}` ? "page" : null;
  }
  fill(main, content);
  document.title = `${main.querySelector("h1").textContent} · Rollcast`;
  (main.querySelector("[type=password]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
show();
