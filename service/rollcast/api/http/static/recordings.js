// Recordings of live play: listing, replaying, downloading and removing them.

import {
  call,
  download,
  get,
  nullIfMissing,
  policyPath,
  recordingPath,
  submitAndShow,
} from "./api.js";
import { openDialog } from "./dialog.js";
import {
  button,
  checkbox,
  code,
  empty,
  facts,
  field,
  h,
  heading,
  link,
  muted,
  row,
  select,
} from "./dom.js";
import { count, number, when } from "./format.js";
import { decimal } from "./job-fields.js";
import { stringify } from "./json.js";
import { filter, liveList } from "./live-list.js";
import { action } from "./notices.js";

const ENDINGS = {
  reset: "by a reset",
  leave: "by leaving",
  moved: "by a change of version",
  null: "not yet, or it was cut",
};

async function openReplay({ id, policy: name, version: recorded }, names) {
  const { versions = [], aliases = {} } =
    (await get(`${policyPath(name)}/versions`).catch(nullIfMissing)) ?? {};
  const choice = ({ version }) => {
    const notes = Object.keys(aliases).filter((alias) => aliases[alias] === version);
    if (version === recorded) notes.push("recorded");
    return [`${name}@${version}`, notes.length ? `${version} (${notes.join(", ")})` : version];
  };
  const choices = [...versions.map(choice), ...names.filter((other) => other !== name)];
  const content = [
    muted(
      "A replay gives the recorded observations to a version, and compares its actions with the recorded ones.",
    ),
    field("Version", select({ name: "policy", required: true }, choices)),
    decimal("tolerance", "for continuous actions", { min: 0 }),
    checkbox("Make a video", { name: "video", checked: true }),
  ];
  openDialog(`Replay a recording of ${name}`, content, "Replay", ({ policy, tolerance, video }) =>
    submitAndShow({
      policy,
      recording: id,
      tolerance: tolerance || null,
      video: video ? {} : null,
    }),
  );
}

function description({
  policy,
  version,
  agent_id,
  seed,
  steps,
  episode_return,
  ended_by,
  started_at,
  size,
}) {
  return [
    h("h2", {}, policy),
    facts([
      ["Version", link(`#/policies/${policy}@${version}`, code(version), null)],
      ["Agent", String(agent_id)],
      ["Seed", String(seed)],
      ["Length", `${count(steps, "step")}, ${number(size / 1000)} kB`],
      ["Return", episode_return === null ? "none reported" : number(episode_return)],
      ["Ended", ENDINGS[ended_by]],
      ["Started", when(started_at)],
    ]),
  ];
}

function card(recording, refresh, names, signal) {
  const { id, error } = recording;
  const remove = async () => {
    if (!confirm("Remove this recording?")) return;
    await call("DELETE", recordingPath(id));
    await refresh();
  };
  const uses = [
    button(
      "Replay",
      action(() => openReplay(recording, names)),
    ),
    button(
      "Download",
      action(() => download(`${recordingPath(id)}.npz`, `${id}.npz`, signal)),
    ),
  ];
  const element = h(
    "li",
    { class: "card recording" },
    error ? h("p", { class: "error" }, error) : description(recording),
    muted(id),
    row(!error && uses, button("Remove", action(remove))),
  );
  return { element, update: (newer) => stringify(newer) === stringify(recording) };
}

export async function recordingsView(visit) {
  const names = (await get("/policies")).policies.map((policy) => policy.name);
  const recordings = {
    address: "/recordings?limit=24",
    key: "recordings",
    filters: [filter("Policy", "policy", names, visit.query)],
    makeCard: (recording, refresh) => card(recording, refresh, names, visit.signal),
    whenEmpty: () =>
      empty(
        "No recording yet. A server records a share of its agents' episodes with:",
        code("rollcast serve --record 0.01"),
      ),
  };
  return [heading("Recordings"), await liveList(recordings, visit)];
}
