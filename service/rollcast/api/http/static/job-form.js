// Turning the job form's values into a job's settings, and back.

import { parseVerbatim, stringify, valueText } from "./json.js";
import { flatten, unflatten } from "./settings.js";

function parseOr(text, fallback) {
  try {
    return parseVerbatim(text);
  } catch {
    return fallback;
  }
}

/** Reads `5, 10`, `small, large` or `[1, 2], [3, 4]`. */
function parseValues(text) {
  const parts = text
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);
  return parseOr(
    `[${text}]`,
    parts.map((part) => parseOr(part, part)),
  );
}

const refusal = (message) => Object.assign(new Error(message), { field: "others" });

function otherSettings(text) {
  const others = parseOr(text || "{}", null);
  if (others?.constructor !== Object)
    throw refusal('Other settings: write a JSON object, such as {"action_delay": 2}.');
  return others;
}

/** Numbers are sent as the text that was typed, which the server reads exactly. */
export function specOf(form) {
  const data = new FormData(form);
  const given = [...data].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  const { others, ...settings } = Object.fromEntries(given);
  settings.compare = data.getAll("compare").filter(Boolean);
  if (settings["sweep.values"]) settings["sweep.values"] = parseValues(settings["sweep.values"]);
  if (settings["video.format"]) settings["video.overlays"] = data.getAll("video.overlays");

  for (const [path, value] of Object.entries(flatten(otherSettings(others)))) {
    if (path in settings) throw refusal(`Other settings: \`${path}\` is also set above.`);
    const needsVideo = path.startsWith("video.") && !settings["video.format"];
    if (needsVideo) throw refusal(`Other settings: \`${path}\` needs a video, so choose a format.`);
    settings[path] = value;
  }
  return { video: null, ...unflatten(settings) };
}

/** Fills in every setting but the policies. Those without a control go under "Other settings". */
export function fillForm(form, { policy, compare, ...spec }) {
  const { "video.overlays": overlays = [], ...settings } = flatten(spec);
  const others = {};
  form.elements["video.format"].value = "";
  for (const box of form.elements["video.overlays"]) box.checked = overlays.includes(box.value);
  for (const [path, value] of Object.entries(settings)) {
    const control = form.elements[path];
    if (!control) others[path] = value;
    else
      control.value = Array.isArray(value)
        ? value.map((each) => stringify(each)).join(", ")
        : valueText(value);
  }
  if (Object.keys(others).length) form.elements.others.value = stringify(unflatten(others), 2);
}
