// What a job was asked to run.

import { manifestOf } from "./api.js";
import { facts, link, row } from "./dom.js";
import { count, when } from "./format.js";
import { valueText } from "./json.js";
import { EVENT_NAMES, LABELS } from "./labels.js";

const NESTED = ["until", "sweep", "gate", "video"];
const MAX_LOOKED_UP_POLICIES = 8;

// The server's values for settings that were not given, apart from those that are null or empty.
const DEFAULTS = {
  keep: "all",
  skip_resets: 0,
  random_actions: 0,
  "video.capture": "frame",
  "video.per_episode": false,
  "video.speed": 1,
  "video.hold": 0,
};

const isEmpty = (value) => value === null || ["[]", "{}"].includes(valueText(value));

/** The settings that differ from their defaults, by paths such as `video.format`. */
export function flatten(spec) {
  // A stored job has a scale of 1 also if none was given. That matters only beside overlays.
  const { overlays, enlarge, width, height, scale } = spec.video ?? {};
  const isImplied = overlays && (enlarge ? overlays.length : width || height || !overlays.length);
  if (isImplied && Number(scale?.rawJSON ?? scale) === 1)
    return flatten({ ...spec, video: { ...spec.video, enlarge: null, scale: null } });
  const entries = Object.entries(spec).flatMap(([key, value]) =>
    NESTED.includes(key)
      ? Object.entries(value ?? {}).map(([inner, each]) => [`${key}.${inner}`, each])
      : [[key, value]],
  );
  const isDefault = (path, value) =>
    Number(value.rawJSON) === DEFAULTS[path] || value === DEFAULTS[path];
  return Object.fromEntries(
    entries.filter(([path, value]) => !isEmpty(value) && !isDefault(path, value)),
  );
}

export function unflatten(settings) {
  const spec = {};
  for (const [path, value] of Object.entries(settings)) {
    const [key, inner] = path.split(".");
    spec[key] = inner ? { ...spec[key], [inner]: value } : value;
  }
  return spec;
}

/** A policy of a job as `name@version`. The random policy has no version. */
export const pinned = (text, versions) =>
  Object.hasOwn(versions, text) ? `${text.split("@")[0]}@${versions[text]}` : text;

export async function environmentOf({ spec, versions }) {
  if (!spec || spec.recording) return null;
  if (spec.env) return spec.env;
  const stored = [spec.policy, ...spec.compare].filter((text) => Object.hasOwn(versions, text));
  const lookUp = (text) => manifestOf(text.split("@")[0], versions[text]);
  const manifests = await Promise.all(stored.slice(0, MAX_LOOKED_UP_POLICIES).map(lookUp));
  const ids = manifests.map(
    (manifest) => manifest?.environment.id ?? "the policy's own environment",
  );
  return [...new Set(ids)].join(", ");
}

function seeds({ seed, episodes, until }) {
  if (until) return `seeds from ${seed}`;
  return episodes === 1
    ? `seed ${seed}`
    : `seeds ${seed} to ${BigInt(seed) + BigInt(episodes - 1)}`;
}

function settingText(path, value) {
  if (path === "video.around") return EVENT_NAMES[value] ?? value;
  if (path === "env_kwargs")
    return Object.entries(value)
      .map(([name, each]) => `${name}=${valueText(each)}`)
      .join(", ");
  return Array.isArray(value) ? value.map(valueText).join(", ") : valueText(value);
}

function clipText(video) {
  const { around, start_step: start, end_step: end } = video ?? {};
  const words = [
    around && `around the first ${EVENT_NAMES[around]} event`,
    start !== undefined && `from step ${start}`,
    end !== undefined && `up to step ${end}`,
  ];
  return words.filter(Boolean).join(" ");
}

/** The settings that change how episodes go, and the clip, in one line. */
export function settingsLine({ spec }, environment) {
  const settings = flatten(spec);
  const paths = [
    "env_kwargs",
    "env_wrappers",
    "random_actions",
    "action_delay",
    "observation_noise",
    "skip_resets",
  ];
  const parts = [
    spec.recording ? `recording ${spec.recording}` : `${environment} · ${seeds(spec)}`,
    spec.max_steps && `at most ${count(spec.max_steps, "step")}`,
    spec.mode && { greedy: "greedy", sample: "sampled" }[spec.mode],
    spec.sweep && `sweep of ${spec.sweep.field}`,
    ...paths
      .filter((path) => path in settings)
      .map((path) => `${LABELS[path].toLowerCase()} ${settingText(path, settings[path])}`),
    clipText(spec.video),
    spec.video && spec.video.format !== "mp4" && spec.video.format.toUpperCase(),
  ];
  return parts.filter(Boolean).join(" · ");
}

export function settingsList({ id, spec, versions, created_at }, environment) {
  const { policy, compare, env, seed, episodes, ...others } = flatten(spec);
  const played = [...new Set(Object.keys(versions).map((text) => pinned(text, versions)))];
  return facts([
    played.length > 0 && [
      "Versions",
      row(played.map((text) => link(`#/policies/${text}`, text, null))),
    ],
    !spec.recording && [LABELS.env, environment],
    !spec.recording && [LABELS.episodes, seeds(spec)],
    ...Object.entries(others).map(([path, value]) => [
      LABELS[path] ?? path,
      settingText(path, value),
    ]),
    ["Submitted", when(created_at)],
    ["Job", id],
  ]);
}
