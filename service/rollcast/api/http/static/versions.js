// A name's aliases, its versions with their live traffic, and the history of their moves.

import { aliasPath, get, manifestOf, policyPath } from "./api.js";
import { alertBox, button, code, fill, h, link, muted, paged, row, section, table } from "./dom.js";
import { count, number, percent, when } from "./format.js";
import { exportScore } from "./manifest.js";
import { action } from "./notices.js";
import {
  openPromote,
  openRollback,
  openSplit,
  removeAlias,
  sharesOf,
  targetText,
} from "./rollout.js";

const VERSIONS_AT_FIRST = 10;
const CHANGES_PER_PAGE = 5;
const MAX_CHANGES = 200;
const ACTIONS = {
  upload: "upload",
  move: "promotion",
  split: "split",
  rollback: "rollback",
  remove: "removal",
};

/** Each alias with its ETag, which for one version is that version. */
async function aliasesOf(name, { aliases, splits = {} }) {
  const targetOf = async ([alias, version]) => {
    if (!Object.hasOwn(splits, alias)) return [alias, { version, etag: version }];
    const now = await get(aliasPath(name, alias));
    return [alias, { version: now.version, weights: now.splits?.[alias], etag: now.etag }];
  };
  return new Map(await Promise.all(Object.entries(aliases).map(targetOf)));
}

function aliasesTable(policy) {
  const canMove = policy.versions.length > 1;
  const rows = [...policy.aliases].map(([alias, target]) => {
    const control = (text, onclick) => button(text, onclick, { "aria-label": `${text} ${alias}` });
    const controls = row(
      canMove && control("Split", () => openSplit(policy, alias)),
      canMove && control("Roll back", () => openRollback(policy, alias)),
      alias !== "latest" &&
        control(
          "Remove",
          action(() => removeAlias(policy, alias)),
        ),
    );
    return [alias, code(targetText(target)), controls];
  });
  return table(["Alias", "Points at", ""], rows, "stacked");
}

function aliasBadges(version, aliases) {
  const badge = ([alias, target]) => {
    const share = sharesOf(target).get(version);
    return (
      share &&
      h("span", { class: "badge running" }, target.weights ? `${alias} ${percent(share)}` : alias)
    );
  };
  return [...aliases].map(badge).filter(Boolean);
}

function traffic(stats) {
  if (!stats) return "none";
  const { share, agents, errors, p50_ms, p99_ms } = stats;
  const latency = p50_ms !== null && `p50 ${number(p50_ms)} ms, p99 ${number(p99_ms)} ms`;
  return [
    `${percent(share)} of actions`,
    muted(`${count(agents, "agent")}, ${count(errors, "error")}`),
    muted(latency),
  ];
}

function liveReturn(stats) {
  if (!stats?.episodes) return "none reported";
  const spread = stats.episodes > 1 ? ` ± ${number(stats.return_std)}` : "";
  return [number(stats.mean_return) + spread, muted(count(stats.episodes, "episode"))];
}

/** The cells of a version, and a function that updates those of its live traffic. */
async function versionRow(policy, { version, uploaded_at }) {
  const { name, aliases } = policy;
  const manifest = await manifestOf(name, version);
  const [trafficCell, returnCell, latest] = [h("div"), h("div"), aliases.get("latest")];
  const canCompare = latest && version !== latest.version && manifest?.kind === "policy";
  const cells = [
    [link(`#/policies/${name}@${version}`, code(version), null), muted(when(uploaded_at))],
    aliasBadges(version, aliases).length ? row(aliasBadges(version, aliases)) : "none",
    manifest
      ? [manifest.provenance.algorithm, muted(manifest.provenance.framework)]
      : "cannot be read",
    manifest ? exportScore(manifest) : "–",
    trafficCell,
    returnCell,
    row(
      button("Promote", () => openPromote(policy, version), { "aria-label": `Promote ${version}` }),
      canCompare && link(`#/new?policy=${name}&compare=${name}@${version}`, "Compare with latest"),
    ),
  ];
  const showStats = ({ versions }) => {
    fill(trafficCell, traffic(versions[version]));
    fill(returnCell, liveReturn(versions[version]));
  };
  return { cells, showStats };
}

function historyTable({ history, unreadable = {} }) {
  const cells = ({ at, alias, action: kind, forced, before, after, right, note }) => [
    when(at),
    alias,
    [`${forced ? "forced " : ""}${ACTIONS[kind] ?? kind}`, muted(note)],
    before ? code(targetText(before)) : "nothing",
    after ? code(targetText(after)) : "nothing",
    right.replace("_", " "),
  ];
  const titles = ["When", "Alias", "Change", "From", "To", "Right"];
  return [
    history.length
      ? paged(history, CHANGES_PER_PAGE, (some) => table(titles, some.map(cells), "stacked"))
      : muted("No alias has moved yet."),
    history.length === MAX_CHANGES && muted(`These are the last ${MAX_CHANGES} changes.`),
    Object.values(unreadable).map((reason) => alertBox(reason)),
  ];
}

export async function rolloutPanels(name, afterMove) {
  const [aliasesPanel, versionsPanel, historyPanel, note] = [
    h("div"),
    h("div", { class: "stack" }),
    h("div"),
    muted(),
  ];
  let [policy, rows, shown, showsAll] = [null, [], null, false];

  const rebuild = async (listing, changes) => {
    const aliases = await aliasesOf(name, listing);
    const inUse = new Set([...aliases.values()].flatMap((target) => [...sharesOf(target).keys()]));
    const versions = listing.versions.filter(
      ({ version }, n) => showsAll || n < VERSIONS_AT_FIRST || inUse.has(version),
    );
    const shownVersions = versions.map((each) => each.version);
    policy = { name, aliases, versions: shownVersions, refresh: () => refresh().then(afterMove) };
    rows = await Promise.all(versions.map((each) => versionRow(policy, each)));
    const showAll = action(() => {
      showsAll = true;
      return refresh();
    });
    const titles = [
      "Version",
      "Aliases",
      "Algorithm",
      "Score at export",
      "Live traffic",
      "Live return",
      "",
    ];
    fill(aliasesPanel, aliasesTable(policy));
    fill(
      versionsPanel,
      table(
        titles,
        rows.map((each) => each.cells),
        "stacked",
      ),
      versions.length < listing.versions.length &&
        row(button(`Show all ${listing.versions.length} versions`, showAll)),
      Object.values(listing.unreadable ?? {}).map((reason) => alertBox(reason)),
    );
    fill(historyPanel, historyTable(changes));
  };
  const refresh = async () => {
    const parts = ["versions", `history?limit=${MAX_CHANGES}`, "stats"];
    const [listing, changes, stats] = await Promise.all(
      parts.map((part) => get(`${policyPath(name)}/${part}`)),
    );
    // The tables are made again only after a change, because that takes the focus from them.
    const state = JSON.stringify([listing, changes, showsAll]);
    if (state !== shown) await rebuild(listing, changes);
    shown = state;
    for (const each of rows) each.showStats(stats);
    fill(
      note,
      `Live figures cover the last ${stats.minutes} minutes, from ${count(stats.processes, "Act process", "Act processes")}.`,
    );
  };

  await refresh();
  return {
    sections: [section("Aliases", aliasesPanel), section("Versions", note, versionsPanel)],
    history: section("History", historyPanel),
    refresh,
    aliases: () => policy.aliases,
    newest: () => policy.versions[0],
  };
}
