// One policy: what it is, how it was checked, its versions, and how to call it.

import { call, get, hasToken, policyPath } from "./api.js";
import {
  alertBox,
  count,
  facts,
  h,
  heading,
  link,
  number,
  reporting,
  section,
  table,
  when,
} from "./dom.js";
import { describeSpace } from "./policies.js";

function blank(space) {
  if (space.spaces) {
    const parts = Object.entries(space.spaces).map(
      ([key, part]) => `${JSON.stringify(key)}: ${blank(part)}`,
    );
    return `{${parts.join(", ")}}`;
  }
  if (space.type === "text") return '"go to the door"';
  const shape = space.shape ?? (space.nvec ? [space.nvec.length] : []);
  return `np.zeros([${shape.join(", ")}], "${space.dtype ?? "int64"}")`;
}

const snippet = (name, manifest) => `import numpy as np
from rollcast import Client

with Client("${location.hostname}:50051"${hasToken() ? ', token="…"' : ""}${location.protocol === "https:" ? ", tls=True" : ""}) as client:
    agent = client.agent("${name}", seed=0)
    observation = ${blank(manifest.observation_space)}
    print(agent.act(observation${manifest.takes_mask ? ", mask=allowed" : ""}))`;

function overview({ environment, provenance, action_names: names, ...manifest }) {
  return facts([
    ["Environment", environment.id ?? "None. A job must name one."],
    ["Observes", describeSpace(manifest.observation_space)],
    ["Chooses", describeSpace(manifest.action_space) + (names ? `: ${names.join(", ")}` : "")],
    ["By default", manifest.default_mode === "greedy" ? "Greedy" : "Sampled"],
    manifest.state_size > 0 && ["Remembers", count(manifest.state_size, "number")],
    ["Source", `${provenance.source} (${provenance.framework} ${provenance.algorithm})`],
  ]);
}

const REFERENCES = {
  framework: "the framework's own actions",
  original_file: "the original file",
  own_module: "its author's own module",
  reconstruction: "Rollcast's reconstruction of the network (not the framework itself)",
};

const mean = (values) => number(values.reduce((sum, value) => sum + value) / values.length);

function comparison({ returns, random_returns, max_steps, cut_short, verdict }) {
  const limit = cut_short ? ` of at most ${count(max_steps, "step")}` : "";
  const doubt = verdict === "inconclusive" ? ". Too short to tell which is better" : "";
  const episodes = count(returns.length, "episode") + limit;
  return `A mean of ${mean(returns)} in ${episodes}, against ${mean(random_returns)}${doubt}`;
}

function checks({ checked, played }) {
  const reference = REFERENCES[checked?.compared_with] ?? "its source";
  const graph =
    checked &&
    `Matches ${reference} on ${count(checked.rows, "input")}, to within ${checked.largest_error}`;
  const trial = played && `Scored ${number(played.score)} in ${count(played.steps, "step")}`;
  const baseline = played?.baseline;
  return facts([
    ["Graph", graph ?? "Not checked"],
    ["Trial episode", trial ?? "Not played"],
    baseline && ["Beside random play", comparison(baseline)],
    baseline?.warning && ["Warning", alertBox(baseline.warning)],
  ]);
}

function assumptions({ assumed, overridden, notes }) {
  const lines = [
    ...assumed.map(({ key, value, reason }) => [h("code", {}, `${key}=${value}`), ` ${reason}`]),
    ...Object.entries(overridden).map((pair) => [
      h("code", {}, pair.join("=")),
      " was set at export",
    ]),
    ...notes,
  ];
  if (!lines.length) return h("p", { class: "muted" }, "None: the checkpoint said everything.");
  return h(
    "ul",
    {},
    lines.map((line) => h("li", {}, line)),
  );
}

function history(name, { versions, aliases, unreadable = {} }) {
  const errors = alertBox();
  const rows = versions.map(({ version, uploaded_at }) => {
    const makeLatest = reporting(errors, async () => {
      await call("PUT", `${policyPath(name)}/aliases/latest`, { version });
      dispatchEvent(new Event("hashchange"));
    });
    return [
      h("a", { href: `#/policies/${name}@${version}` }, h("code", {}, version)),
      when(uploaded_at),
      Object.keys(aliases)
        .filter((alias) => aliases[alias] === version)
        .join(", "),
      version !== aliases.latest &&
        h(
          "div",
          { class: "row" },
          link(`#/new?policy=${name}&compare=${name}@${version}`, "Compare with latest"),
          h("button", { onclick: makeLatest }, "Make latest"),
        ),
    ];
  });
  const damage = Object.values(unreadable).map((reason) => h("p", { class: "error" }, reason));
  return [table(["Version", "Uploaded", "Aliases", ""], rows), ...damage, errors];
}

export async function policyView(reference) {
  const { name, manifest } = await get(policyPath(reference));
  const render = link(`#/new?policy=${reference}`, "Render", "button primary");
  return [
    heading(reference, manifest.kind === "policy" && render),
    overview(manifest),
    section("Export check", checks(manifest)),
    section("Assumptions", assumptions(manifest.provenance)),
    section("Versions", history(name, await get(`${policyPath(name)}/versions`))),
    section("Call it", h("pre", { tabindex: 0 }, snippet(reference, manifest))),
  ];
}
