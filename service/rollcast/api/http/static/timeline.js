// Which step of which episode a video shows at each time. A clip has no time for the other steps.

function withShownSteps(episode) {
  const isShown = (time) => time !== null;
  const steps = episode.rewards.length;
  const first = episode.seconds.findIndex(isShown);
  const last = Math.min(episode.seconds.findLastIndex(isShown), steps - 1);
  return { ...episode, first, last, endsAt: episode.seconds[steps] ?? Infinity };
}

/** A scene is one seed: each policy's episode, and the stretch of the video that shows them. */
export function scenesOf(timeline, seconds) {
  const bySeed = [...Map.groupBy(timeline.episodes.map(withShownSteps), (episode) => episode.seed)];
  const starts = bySeed.map(([, [episode]]) => episode.seconds[episode.first] ?? 0);
  return bySeed.map(([seed, episodes], n) => ({
    seed,
    episodes,
    start: starts[n],
    end: starts[n + 1] ?? seconds,
  }));
}

/** The last decision that the video had reached by `time`. */
export function stepAt({ seconds, first, last }, time) {
  let [low, high] = [Math.min(first, last), last];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    [low, high] = seconds[middle] <= time ? [middle, high] : [low, middle - 1];
  }
  return low;
}

/** Each decision that is shown, as its step and the times at which it begins and ends. */
export function* spansOf({ seconds, first, last }, scene) {
  for (let step = first; step <= last; step++) {
    yield [step, seconds[step], seconds[step + 1] ?? scene.end];
  }
}
