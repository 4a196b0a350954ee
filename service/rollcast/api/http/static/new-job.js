// The form for a job. Its address may name a `policy`, one to `compare`, or a job to be `like`.

import { get, nullIfMissing, policyPath, submitAndShow, verbatimSpec } from "./api.js";
import { alertBox, empty, field, fill, h, heading, link, select } from "./dom.js";
import { episodeFields, evaluationFields, videoFields } from "./job-fields.js";
import { fillForm, specOf } from "./job-form.js";
import { LABELS } from "./labels.js";
import { action } from "./notices.js";

const usualSpec = (query) => ({
  policy: query.get("policy"),
  compare: query.getAll("compare"),
  video: { format: "mp4", overlays: ["score", "actions"], hold: 1 },
});

/** A select for each policy to compare with, and always an empty one for the next. */
function rivalPickers(initial) {
  let offered = [];
  const picker = (value, n) => {
    const control = select({ name: "compare" }, [
      ["", "nothing"],
      ...new Set([...offered, value].filter(Boolean)),
    ]);
    control.value = value;
    return field(n ? "And with" : LABELS.compare, control);
  };
  const chosen = () => [...element.querySelectorAll("select")].map((control) => control.value);
  const onchange = () => chosen().at(-1) && element.append(picker("", 1));
  const element = h("div", { class: "contents", onchange }, [...initial, ""].map(picker));
  const offer = (references) => {
    offered = references;
    fill(element, [...chosen().filter(Boolean), ""].map(picker));
  };
  return { element, offer };
}

/** A name's aliases and versions, if there is a choice between them. */
async function referencesOf(name) {
  const listing = await get(`${policyPath(name)}/versions`).catch(nullIfMissing);
  if (!listing || listing.versions.length < 2) return [];
  const labels = [...Object.keys(listing.aliases), ...listing.versions.map((each) => each.version)];
  return labels.filter((label) => label !== "latest").map((label) => `${name}@${label}`);
}

/** A control that does not apply is disabled, which also leaves it out of the job. */
function disableUnused(controls) {
  const format = controls["video.format"].value;
  controls.video.disabled = !format;
  controls["video.hold"].disabled = format === "png";
  controls["video.stills"].disabled = format !== "png";
}

function reveal(control) {
  control?.closest?.("details")?.setAttribute("open", "");
}

export async function newJobView({ query }) {
  const names = (await get("/policies")).policies
    .filter((each) => each.version)
    .map((each) => each.name);
  const spec = query.has("like") ? await verbatimSpec(query.get("like")) : usualSpec(query);
  const offered = [...new Set([spec.policy, ...names, "random"].filter(Boolean))];
  const [policy, rivals, errors] = [
    select({ name: "policy" }, offered),
    rivalPickers(spec.compare),
    alertBox(),
  ];
  const form = h(
    "form",
    { class: "card" },
    episodeFields(policy, rivals.element),
    videoFields(),
    evaluationFields(),
    errors,
    h("button", { class: "primary" }, "Start the job"),
  );
  const controls = form.elements;
  fillForm(form, spec);
  disableUnused(controls);
  if (query.has("like")) [...controls].filter((control) => control.value).forEach(reveal);

  const suitPolicy = async () => {
    const reference = policy.value;
    const described = await get(policyPath(reference)).catch(nullIfMissing);
    const own = await referencesOf(reference.split("@")[0]);
    if (reference !== policy.value) return;
    rivals.offer([...own, ...offered].filter((rival) => rival !== reference));
    controls.env.placeholder = described?.manifest.environment.id ?? "such as CartPole-v1";
  };
  policy.onchange = () => action(suitPolicy, errors)();
  await suitPolicy();

  form.onchange = () => disableUnused(controls);
  form.addEventListener("invalid", ({ target }) => reveal(target), { capture: true });
  form.onsubmit = action(async () => {
    try {
      await submitAndShow(specOf(form));
    } catch (error) {
      reveal(controls[error.field]);
      controls[error.field]?.focus?.({ preventScroll: true });
      throw error;
    }
  }, errors);
  const advice = empty(
    "There is no policy yet, so only the random one can play.",
    link("#/policies", "Upload a policy"),
  );
  return [heading("New job"), !names.length && advice, form];
}
