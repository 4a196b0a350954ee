// Moving an alias. Each move carries the ETag that was on screen, so it cannot undo somebody else's.

import { aliasPath, call } from "./api.js";
import { openDialog } from "./dialog.js";
import { checkbox, code, field, fill, h, muted, options, select } from "./dom.js";
import { percent } from "./format.js";
import { EPISODES, RECORDINGS, runGate } from "./gate.js";
import { decimal } from "./job-fields.js";
import { plainWords } from "./labels.js";
import { guardTab, notify } from "./notices.js";

/** Each version of an alias, with its share of the agents. */
export function sharesOf({ version, weights = { [version]: 1 } }) {
  const total = Object.values(weights).reduce((a, b) => a + b);
  return new Map(Object.entries(weights).map(([each, weight]) => [each, weight / total]));
}

export function targetText(target) {
  if (!target.weights) return target.version;
  return [...sharesOf(target)].map(([version, share]) => `${version} ${percent(share)}`).join(", ");
}

function versionText({ aliases }, version) {
  const names = [...aliases]
    .filter(([, target]) => target.version === version)
    .map(([alias]) => alias);
  return names.length ? `${version} (${names.join(", ")})` : version;
}

const currently = ({ aliases }, alias) =>
  aliases.has(alias)
    ? [`${alias} now points at `, code(targetText(aliases.get(alias))), "."]
    : `${alias} does not exist yet.`;

const otherSpaces = () =>
  checkbox("Accept other spaces than the live version's", { name: "otherSpaces" });

async function move(policy, alias, method, suffix, body) {
  try {
    const moved = await call(
      method,
      aliasPath(policy.name, alias) + suffix,
      body,
      policy.aliases.get(alias)?.etag,
    );
    const result = moved
      ? `now points at ${targetText({ version: moved.version, weights: moved.splits?.[alias] })}`
      : "is removed";
    notify([
      `${policy.name}@${alias} ${result}.`,
      moved?.warnings?.map((warning) => [" ", plainWords(warning)]),
    ]);
  } finally {
    await policy.refresh().catch(() => {}); // The poll reports a failure, and tries again.
  }
}

export async function removeAlias(policy, alias) {
  const question = `Remove the alias ${alias}? Its version stays, but games that ask for it will be refused.`;
  if (confirm(question)) await move(policy, alias, "DELETE", "");
}

export function openSplit(policy, alias) {
  const { version: only, weights = { [only]: 100 } } = policy.aliases.get(alias);
  const weightField = (version) =>
    field(
      versionText(policy, version),
      h("input", {
        name: version,
        type: "number",
        min: 0,
        step: "any",
        value: weights[version],
        placeholder: 0,
      }),
    );
  const content = [
    muted(
      "The weights are relative, such as 95 and 5. Each agent gets its version when it starts or resets.",
    ),
    policy.versions.map(weightField),
    otherSpaces(),
  ];
  openDialog(
    `Split ${policy.name}@${alias}`,
    content,
    "Split",
    ({ otherSpaces: accepts, ...typed }) => {
      const given = Object.entries(typed).filter(([, weight]) => Number(weight) > 0);
      if (!given.length) throw new Error("Give at least one version a weight above 0.");
      return move(policy, alias, "PUT", "", {
        weights: Object.fromEntries(given),
        check_spaces: !accepts,
      });
    },
  );
}

export function openRollback(policy, alias) {
  const usual = policy.aliases.get(alias).weights
    ? "the version before the split"
    : "the version before";
  const versions = policy.versions.map((version) => [version, versionText(policy, version)]);
  const content = [
    muted(currently(policy, alias)),
    field("Go back to", select({ name: "version" }, [["", usual], ...versions])),
    checkbox("Force living agents to move", { name: "force" }),
    muted(
      "Forced agents move within seconds, and lose their memory. Otherwise each follows at its next reset.",
    ),
  ];
  openDialog(`Roll back ${policy.name}@${alias}`, content, "Roll back", ({ version, force }) =>
    move(policy, alias, "POST", "/rollback", { version: version || null, force: Boolean(force) }),
  );
}

function gateFields() {
  const whole = (label, name, placeholder) =>
    field(label, h("input", { name, type: "number", min: 1, placeholder }));
  return [
    muted(
      "To promote only through a gate, set any of its conditions. Keep this tab open while it runs.",
    ),
    h(
      "div",
      { class: "fields" },
      decimal("gate.max_regression", null, { min: 0 }),
      decimal("gate.min_mean"),
      whole("Episodes", "episodes", EPISODES),
      decimal("gate.min_agreement", "0 to 1", { min: 0, max: 1 }),
      whole("Recordings", "recordings", RECORDINGS),
      decimal("tolerance", null, { min: 0 }),
    ),
    muted(
      "The first two conditions play that many episodes. Agreement is the share of recorded steps " +
        "on which this version gives the recorded action, or a continuous one within the tolerance.",
    ),
  ];
}

export function openPromote(policy, version) {
  const [target, progress] = [
    muted(currently(policy, "latest")),
    h("div", { role: "status", class: "stack" }),
  ];
  const oninput = () =>
    fill(target, input.value.trim() ? currently(policy, input.value.trim()) : null);
  const input = h("input", {
    name: "alias",
    value: "latest",
    required: true,
    list: "aliases",
    oninput,
  });
  const aliases = h("datalist", { id: "aliases" }, options([...policy.aliases.keys()]));
  const content = [
    field("To the alias", input),
    aliases,
    target,
    gateFields(),
    otherSpaces(),
    progress,
  ];

  openDialog(
    `Promote ${versionText(policy, version)}`,
    content,
    "Promote",
    async (values, signal) => {
      const alias = values.alias.trim();
      const live = policy.aliases.has(alias) ? [...sharesOf(policy.aliases.get(alias)).keys()] : [];
      const rivals = live
        .filter((each) => each !== version)
        .map((each) => `${policy.name}@${each}`);
      const note = await guardTab(
        runGate(`${policy.name}@${version}`, rivals, values, progress, signal),
      );
      await move(policy, alias, "PUT", "", { version, check_spaces: !values.otherSpaces, note });
    },
  );
}
