// One policy: its rollout, and then the version that the address names.

import { call, get, manifestOf, policyPath } from "./api.js";
import { button, code, empty, field, fill, h, heading, link, muted, row, section } from "./dom.js";
import { assumptions, checks, overview } from "./manifest.js";
import { action, poll } from "./notices.js";
import { snippet } from "./snippet.js";
import { dropZone, uploads } from "./uploads.js";
import { rolloutPanels } from "./versions.js";

const POLL_MILLISECONDS = 3000;

async function versionSections(name, version, reference) {
  const manifest =
    (await manifestOf(name, version)) ?? (await get(policyPath(`${name}@${version}`))).manifest;
  const isPolicy = manifest.kind === "policy";
  return {
    render: isPolicy && link(`#/new?policy=${reference}`, "Render", "button primary"),
    summary: [muted("Version ", code(version)), overview(manifest)],
    details: [
      section("Export check", checks(manifest)),
      section("Assumptions", assumptions(manifest.provenance)),
      isPolicy && section("Call it", await snippet(reference, manifest)),
    ],
  };
}

function uploadSection(name, rollout, signal) {
  const alias = h("input", { value: "canary", placeholder: "latest" });
  const targetOf = (_, index) => {
    const label = alias.value.trim() || "latest";
    const current = rollout.aliases().get(label);
    return {
      name,
      alias: label,
      // The first of several files moves the alias itself.
      etag: index ? null : current?.etag,
      // No game asks for a new alias yet, so other spaces are only warned about.
      checkSpaces: label === "latest" || Boolean(current),
    };
  };
  return section(
    "Upload a version",
    muted("Only this alias moves, so any alias but ", code("latest"), " stages the version."),
    dropZone("Drop a policy file here, or choose it", field("Alias", alias), targetOf, signal),
  );
}

export async function policyView(reference, { signal }) {
  const [name, label] = reference.split("@");
  const rollout = await rolloutPanels(name, () => showVersion());
  const [render, summary, details] = [h("span"), h("div", { class: "stack" }), h("div")];
  let shownVersion;

  const showVersion = async () => {
    const meant = rollout.aliases().get(label ?? "latest")?.version;
    // A name that is only staged has no `latest`.
    const version =
      meant ?? (label ? (await get(policyPath(reference))).version : rollout.newest());
    if (version === shownVersion) return;
    const parts = await versionSections(name, version, meant ? reference : `${name}@${version}`);
    fill(render, parts.render);
    fill(summary, parts.summary);
    fill(details, parts.details);
    shownVersion = version;
  };
  const look = async () => {
    try {
      await rollout.refresh();
    } catch (error) {
      if (error.status !== 404) throw error;
      fill(
        view,
        heading(reference),
        empty("This policy has been removed.", link("#/policies", "See all policies")),
      );
      return;
    }
    await showVersion();
    return POLL_MILLISECONDS;
  };
  const remove = action(async () => {
    if (!confirm(`Remove ${name} with all of its versions? Games that ask for it will be refused.`))
      return;
    await call("DELETE", policyPath(name));
    location.hash = "#/policies";
  });

  await showVersion();
  const view = h(
    "div",
    {},
    heading(reference, render, button("Remove", remove)),
    summary,
    rollout.sections,
    row(
      link(`#/jobs?policy=${name}`, "Its jobs"),
      link(`#/recordings?policy=${name}`, "Its recordings"),
    ),
    uploadSection(name, rollout, signal),
    rollout.history,
    details,
  );
  poll(signal, POLL_MILLISECONDS, look);
  uploads.addEventListener("uploaded", action(look), { signal });
  return view;
}
