// The form for a render job.

import { get, policyPath, submitAndShow } from "./api.js";
import { alertBox, empty, fill, h, heading, link, reporting } from "./dom.js";

const OVERLAYS = ["score", "actions", "value", "reward", "observation", "mission"];
const USUAL_OVERLAYS = ["score", "actions"];

const options = (choices) =>
  Object.entries(choices).map(([value, text]) => h("option", { value }, text));
const choice = (label, name, choices) =>
  h("label", {}, label, h("select", { name }, options(choices)));
const whole = (label, name, more) =>
  h("label", {}, label, h("input", { name, type: "number", min: 1, ...more }));
const named = (names) => Object.fromEntries(names.map((name) => [name, name]));

function overlayBox(name) {
  const box = { type: "checkbox", name: "video.overlays", value: name };
  return h("label", {}, h("input", { ...box, checked: USUAL_OVERLAYS.includes(name) }), name);
}

function specOf(form) {
  const data = new FormData(form);
  const given = (name) => data.get(name) || undefined;
  const video = {
    format: given("video.format"),
    scale: given("video.scale"),
    overlays: data.getAll("video.overlays"),
    hold: 1,
  };
  const plain = ["policy", "seed", "episodes", "keep", "mode", "max_steps", "env"];
  return {
    ...Object.fromEntries(plain.map((name) => [name, given(name)])),
    compare: data.getAll("compare").filter(Boolean),
    video: video.format ? video : null,
  };
}

export async function newJobView(wanted) {
  const names = (await get("/policies")).policies.map((policy) => policy.name);
  const errors = alertBox();
  const offered = new Set([wanted.get("policy"), ...names, "random"].filter(Boolean));
  const form = h(
    "form",
    { class: "card" },
    h(
      "div",
      { class: "fields" },
      h(
        "label",
        {},
        "Policy",
        h(
          "select",
          { name: "policy" },
          [...offered].map((name) => h("option", {}, name)),
        ),
      ),
      choice("Side by side with", "compare", { "": "nothing" }),
      h("label", {}, "Environment", h("input", { name: "env" })),
      whole("Episodes", "episodes", { value: 1 }),
      choice("Film", "keep", { all: "all of them", best: "the best", worst: "the worst" }),
      whole("First seed", "seed", { value: 0, min: 0 }),
      whole("Most steps", "max_steps", { placeholder: "no limit" }),
      choice("Actions", "mode", {
        "": "the policy's default",
        greedy: "greedy",
        sample: "sampled",
      }),
      choice("Video", "video.format", {
        mp4: "MP4",
        webm: "WebM",
        gif: "GIF",
        "": "none: only scores",
      }),
      whole("Scale", "video.scale", { value: 1 }),
    ),
    h("fieldset", {}, h("legend", {}, "Panels beside the game"), OVERLAYS.map(overlayBox)),
    errors,
    h("button", { class: "primary" }, "Start the job"),
  );
  const fields = form.elements;

  const suitPolicy = reporting(errors, async () => {
    const reference = fields.policy.value;
    const [name] = reference.split("@");
    const isStored = names.includes(name);
    const environment = isStored && (await get(policyPath(reference))).manifest.environment;
    const versions = isStored ? (await get(`${policyPath(name)}/versions`)).versions : [];
    const own = versions.length > 1 ? versions.map(({ version }) => `${name}@${version}`) : [];
    const rivals = [...own, ...offered].filter((rival) => rival !== reference);
    fill(fields.compare, h("option", { value: "" }, "nothing"), options(named(rivals)));
    fields.compare.value = rivals.includes(wanted.get("compare")) ? wanted.get("compare") : "";
    fields.env.placeholder = environment.id || "such as CartPole-v1";
    fields.env.required = !environment.id;
    fields["video.scale"].value = environment.atari ? 2 : 1;
  });
  fields.policy.onchange = suitPolicy;
  await suitPolicy();

  form.onsubmit = reporting(errors, () =>
    submitAndShow(specOf(form)).catch((error) => {
      fields[error.field]?.focus?.();
      throw error;
    }),
  );
  const advice = empty(
    "There is no policy yet, so only the random one can play.",
    link("#/policies", "Upload a policy"),
  );
  return [heading("New job"), !names.length && advice, form];
}
