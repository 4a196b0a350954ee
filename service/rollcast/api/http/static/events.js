// The events of one scene. Choosing one seeks the video, and "Explain" shows it with saliency.

import { button, fill, h, muted, paged, select } from "./dom.js";
import { number } from "./format.js";
import { EVENT_NAMES } from "./labels.js";
import { action } from "./notices.js";
import { swatch } from "./plots.js";
import { DIFFERENCE, explainEvent, randomNames } from "./rerun.js";

const EVENTS_PER_PAGE = 6;

const nameOf = (kind) => EVENT_NAMES[kind] ?? kind;

function eventsOf({ policy, seed, events, seconds, rewards }, side, job) {
  // A recording has no frame after its last decision.
  const lastFrame = rewards.length - (job.spec.recording ? 1 : 0);
  return events.map(({ kind, step }) => {
    const time = seconds[Math.min(step, lastFrame)];
    const amount = kind === "reward" ? ` of ${number(rewards[step - 1])}` : "";
    return {
      kind,
      step,
      policy,
      seed,
      side,
      time,
      words: `${nameOf(kind)}${amount} at step ${step}`,
    };
  });
}

/** The steps at which a replay acted otherwise. Of continuous actions, only the first is known. */
function differences([recorded, replayed], { first_difference, largest_difference }) {
  const differs = (step) =>
    largest_difference === null
      ? String(recorded.actions[step]) !== String(replayed.actions[step])
      : step === first_difference;
  return [...recorded.actions.keys()].filter(differs).map((step) => ({ kind: DIFFERENCE, step }));
}

/** `seek` is null for a picture, which cannot be moved to an event. */
export function eventsPanel(job, scene, seek) {
  // A replay's two sides see the same episode.
  const episodes = job.spec.recording ? scene.episodes.slice(0, 1) : scene.episodes;
  if (!episodes[0].events)
    return muted("This job is older than events. Start another to see them.");
  if (job.spec.recording) {
    const more = differences(scene.episodes, job.result.replay);
    episodes[0] = { ...episodes[0], events: [...episodes[0].events, ...more] };
  }
  const all = episodes
    .flatMap((episode, side) => eventsOf(episode, side, job))
    .sort((a, b) => a.step - b.step);
  const random = randomNames(job);

  const item = (event) => {
    const text = [episodes.length > 1 && [swatch(event.side), `${event.policy}: `], event.words];
    const isShown = seek && event.time !== null;
    const label = `Explain ${event.policy}: ${event.words}`;
    return h(
      "li",
      {},
      isShown
        ? button(text, () => seek(event.time), { class: "plain" })
        : h("span", {}, text, seek && h("span", { class: "muted" }, " (not in this clip)")),
      !random.includes(event.policy) &&
        button(
          "Explain",
          action(() => explainEvent(job, event)),
          { "aria-label": label },
        ),
    );
  };

  const choices = new Map([["all", all], ...Map.groupBy(all, (event) => nameOf(event.kind))]);
  const inClip = all.filter((event) => event.time !== null);
  const isClip = seek && inClip.length > 0 && inClip.length < all.length;
  if (isClip) choices.set("in this clip", inClip);
  const list = h("div");
  const show = () =>
    fill(
      list,
      paged(choices.get(kinds.value), EVENTS_PER_PAGE, (some) => h("ul", {}, some.map(item))),
    );
  const texts = [...choices].map(([name, events]) => [name, `${name} (${number(events.length)})`]);
  const kinds = select({ "aria-label": "Kind of event", onchange: show }, texts);
  if (isClip) kinds.value = "in this clip";
  show();
  const caption = h("div", { class: "caption" }, h("h2", {}, "Events"), kinds);
  return h("div", { class: "card events", role: "group", "aria-label": "Events" }, caption, list);
}
