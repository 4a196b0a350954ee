// A video, with graphs that follow it.

import { fileAddress, get, jobPath } from "./api.js";
import { fill, h, reporting } from "./dom.js";
import { graphsOf } from "./graphs.js";

/** A video's episodes by seed, each with the stretch of the video that shows it. */
function scenesOf({ episodes }, seconds) {
  const seeds = [...new Set(episodes.map((episode) => episode.seed))];
  const casts = seeds.map((seed) => episodes.filter((episode) => episode.seed === seed));
  const starts = casts.map(([episode]) => episode.seconds[0]);
  return casts.map((cast, n) => ({
    seed: seeds[n],
    cast,
    start: starts[n],
    end: starts[n + 1] ?? seconds,
  }));
}

function picker(label, texts, choose) {
  const onchange = ({ target }) => choose(target.selectedIndex);
  const select = h(
    "select",
    { onchange },
    texts.map((text) => h("option", {}, text)),
  );
  return h("label", { class: "row", hidden: texts.length < 2 }, label, select);
}

async function screen(job, n, signal) {
  const { url, poster, width, height, seconds } = job.result.videos[n];
  const { format } = job.spec.video;
  if (format === "gif" || format === "mkv") {
    const src = await fileAddress(format === "gif" ? url : poster, signal);
    const advice = "Graphs follow an MP4 or a WebM. Browsers do not play FFV1: save it instead.";
    return [
      h("img", { src, alt: "The game", class: "screen" }),
      h("p", { class: "muted" }, advice),
    ];
  }
  const video = h("video", { src: await fileAddress(url, signal), class: "screen", width, height });
  Object.assign(video, { controls: true, muted: true, playsInline: true });
  video.autoplay = !matchMedia("(prefers-reduced-motion: reduce)").matches;

  const timeline = await get(`${jobPath(job.id)}/timelines/${n}`).catch(() => null);
  if (!timeline) return video;
  const scenes = scenesOf(timeline, seconds);
  const seek = (time) => (video.currentTime = time + 0.001);
  const episodes = picker(
    "Episode",
    scenes.map(({ seed }) => `seed ${seed}`),
    (i) => seek(scenes[i].start),
  );
  const panel = h("div", { class: "graphs" });
  let shown, graphs, shownTime;
  const follow = () => {
    const time = video.currentTime;
    const scene = scenes.findLast(({ start }) => start <= time) ?? scenes[0];
    if (scene !== shown) {
      graphs = graphsOf((shown = scene), seek);
      fill(
        panel,
        graphs.map((graph) => graph.element),
      );
      episodes.querySelector("select").selectedIndex = scenes.indexOf(scene);
    }
    if (time !== shownTime) for (const graph of graphs) graph.moveTo(time);
    shownTime = time;
    if (!signal.aborted) requestAnimationFrame(follow);
  };
  follow();
  return [h("div", { class: "stack" }, video, episodes), panel];
}

export async function player(job, errors, signal) {
  const stage = h("div", { class: "player" });
  let replaced = new AbortController();
  const show = (n) =>
    reporting(errors, async () => {
      replaced.abort();
      replaced = new AbortController();
      fill(stage, await screen(job, n, AbortSignal.any([signal, replaced.signal])));
    })();
  await show(0);
  return [
    picker(
      "Video",
      job.result.videos.map(({ seeds }) => `seed ${seeds[0]}`),
      show,
    ),
    stage,
  ];
}
