// The controls of the job form. Each is named after its setting, as in `video.format`.

import { checkbox, field, h, muted, options, select } from "./dom.js";
import { EVENT_NAMES, LABELS } from "./labels.js";

const OVERLAYS = [
  "score",
  "actions",
  "value",
  "reward",
  "predicted_reward",
  "observation",
  "mission",
  "saliency",
  "events",
];
const SWEPT_SETTINGS = ["action_delay", "observation_noise", "random_actions", "env_kwargs."];
const FORMATS = {
  mp4: "MP4",
  webm: "WebM",
  gif: "GIF",
  png: "PNG: a row of stills",
  mkv: "FFV1: lossless",
  "": "none: only scores",
};

const input = (name, more) => field(LABELS[name], h("input", { name, ...more }));
const choice = (name, choices) => field(LABELS[name], select({ name }, Object.entries(choices)));
const whole = (name, placeholder, min = 1) => input(name, { type: "number", min, placeholder });
export const decimal = (name, placeholder, more) =>
  input(name, { type: "number", step: "any", placeholder, ...more });

const fields = (...controls) => h("div", { class: "fields" }, controls);
const group = (title, ...content) =>
  h("details", {}, h("summary", {}, title), h("div", { class: "stack" }, content));

export const episodeFields = (policy, rivals) =>
  fields(
    field(LABELS.policy, policy),
    rivals,
    input("env"),
    whole("episodes", 1),
    choice("keep", { "": "every episode", best: "the best", worst: "the worst" }),
    // Not a number field, whose arrows would round a large seed.
    input("seed", { inputmode: "numeric", placeholder: 0 }),
    whole("max_steps", "no limit"),
    choice("mode", { "": "the policy's default", greedy: "greedy", sample: "sampled" }),
    choice("video.format", FORMATS),
  );

export function videoFields() {
  const overlay = (name) =>
    checkbox(name.replace("_", " "), { name: "video.overlays", value: name });
  return h(
    "fieldset",
    { name: "video", class: "stack" },
    h(
      "fieldset",
      { class: "row" },
      h("legend", {}, LABELS["video.overlays"]),
      OVERLAYS.map(overlay),
    ),
    group(
      "Clip",
      muted("Show a range of steps, or the seconds around the first event within that range."),
      fields(
        whole("video.start_step", 0, 0),
        whole("video.end_step", "the last", 0),
        choice("video.around", { "": "no event", ...EVENT_NAMES }),
        decimal("video.around_seconds", 2.5),
      ),
    ),
    group(
      "Appearance",
      fields(
        choice("video.theme", { "": "dark", light: "light" }),
        input("video.title", { maxlength: 200 }),
        whole("video.scale", "automatic"),
        decimal("video.hold", 0, { min: 0 }),
        whole("video.stills", 6),
      ),
    ),
  );
}

export const evaluationFields = () => [
  group(
    "Sweep",
    muted("Play the same seeds at each value of one setting. The first value is the base."),
    fields(
      input("sweep.field", { list: "swept-settings", placeholder: "such as action_delay" }),
      input("sweep.values", { placeholder: "such as 0, 1, 2" }),
    ),
    h("datalist", { id: "swept-settings" }, options(SWEPT_SETTINGS)),
  ),
  group(
    "Gate",
    muted("The first policy must reach this mean, and lose no more than this to any other."),
    fields(decimal("gate.min_mean"), decimal("gate.max_regression", null, { min: 0 })),
  ),
  group(
    "Other settings",
    field(
      "Any other fields of a job, as JSON",
      h("textarea", {
        name: "others",
        rows: 4,
        spellcheck: "false",
        placeholder: '{"env_kwargs": {"g": 12.0}, "video": {"speed": 2}}',
      }),
    ),
  ),
];
