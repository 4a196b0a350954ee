// A job's videos, each with its events and with graphs that follow it.

import { download, fileAddress, get, jobPath, nullIfMissing } from "./api.js";
import { button, fill, h, muted, row, select } from "./dom.js";
import { eventsPanel } from "./events.js";
import { graphsOf } from "./graphs.js";
import { action, poll } from "./notices.js";
import { scenesOf } from "./timeline.js";

const WIDE_ASPECT = 1.9;

const PICTURES = {
  gif: "A GIF cannot seek. Graphs follow an MP4 or a WebM.",
  png: "A row of stills. Graphs follow an MP4 or a WebM.",
  mkv: "Browsers do not play FFV1, so this is its poster. Save the video to watch it.",
};

function seedPicker(label, seeds, choose) {
  const onchange = ({ target }) => choose(target.selectedIndex);
  const control = select(
    { onchange },
    seeds.map((seed) => `seed ${seed}`),
  );
  return h("label", { class: "row", hidden: seeds.length < 2 }, label, control);
}

async function mediaFor({ url, poster, width, height }, format, signal) {
  const src = await fileAddress(format === "mkv" ? poster : url, signal);
  if (format in PICTURES) return h("img", { src, width, height, alt: "The game", class: "screen" });
  const video = h("video", { src, width, height, class: "screen" });
  Object.assign(video, { controls: true, muted: true, playsInline: true });
  video.autoplay = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  // The server may have been away when the browser asked for more.
  video.onerror = () =>
    poll(signal, 2000, async () => {
      await get("/healthz");
      video.load();
    });
  return video;
}

/** Games side by side scroll on a phone, because they would shrink past reading. */
function framed(media, { width, height }) {
  const [frame, hint] = [
    h("div", { class: "scroll frame" }, media),
    muted("Scroll sideways to see the rest."),
  ];
  frame.style.setProperty("--aspect", width / height);
  new ResizeObserver(() => (hint.hidden = frame.scrollWidth <= frame.clientWidth)).observe(frame);
  return [frame, hint];
}

/** Calls `show` with the scene and the time, whenever the video has moved. */
function follow(video, scenes, signal, show) {
  let shownTime;
  const look = () => {
    const time = video.currentTime;
    if (time !== shownTime) show(scenes.findLast(({ start }) => start <= time) ?? scenes[0], time);
    shownTime = time;
    if (!signal.aborted) requestAnimationFrame(look);
  };
  look();
}

/** The episode picker, the events and the graphs, for a video or for a picture. */
function panelsFor(job, scenes, media, signal) {
  const [events, graphs] = [h("div"), h("div", { class: "graphs" })];
  const seeds = scenes.map((scene) => scene.seed);
  if (!(media instanceof HTMLVideoElement)) {
    const choose = (n) => fill(events, eventsPanel(job, scenes[n], null));
    choose(0);
    return { picker: seedPicker("Episode", seeds, choose), events };
  }
  const seek = (time) => (media.currentTime = time + 0.001);
  const stopAt = (time) => {
    media.pause();
    seek(time);
    media.scrollIntoView({ block: "nearest" });
  };
  const picker = seedPicker("Episode", seeds, (n) => seek(scenes[n].start));
  let shown, drawn;
  follow(media, scenes, signal, (scene, time) => {
    if (scene !== shown) {
      drawn = graphsOf((shown = scene), seek, Boolean(job.spec.recording));
      fill(
        graphs,
        drawn.map((graph) => graph.element),
      );
      fill(events, eventsPanel(job, scene, stopAt));
      picker.control.selectedIndex = scenes.indexOf(scene);
    }
    for (const graph of drawn) graph.moveTo(time);
  });
  return { picker, events, graphs };
}

async function screen(job, n, signal) {
  const [video, { format }] = [job.result.videos[n], job.spec.video];
  const media = await mediaFor(video, format, signal);
  const timeline = await get(`${jobPath(job.id)}/timelines/${n}`).catch(nullIfMissing);
  const { picker, events, graphs } = timeline
    ? panelsFor(job, scenesOf(timeline, video.seconds), media, signal)
    : {};

  const name = `${job.spec.policy}-seed-${video.seeds[0]}.${format}`;
  const save = button(
    format === "png" ? "Save stills" : "Save video",
    action(() => download(video.url, name, signal)),
  );
  const clips = video.clips?.map(
    (clip) => `steps ${clip.start_step} to ${clip.end_step} of seed ${clip.seed}`,
  );
  const frame = h(
    "div",
    { class: "stack" },
    framed(media, video),
    clips &&
      muted(`This shows ${clips.slice(0, 3).join(", ")}${clips.length > 3 ? ", and more" : ""}.`),
    muted(PICTURES[format]),
    row(picker, save),
  );
  return h(
    "div",
    { class: video.width / video.height > WIDE_ASPECT ? "player wide" : "player" },
    frame,
    h("div", { class: "panels" }, events, graphs),
  );
}

export async function player(job, signal) {
  const stage = h("div");
  let replaced = new AbortController();
  const show = async (n) => {
    replaced.abort();
    replaced = new AbortController();
    const own = AbortSignal.any([signal, replaced.signal]);
    const content = await screen(job, n, own);
    if (!own.aborted) fill(stage, content);
  };
  await show(0);
  const seeds = job.result.videos.map((video) => video.seeds[0]);
  return [seedPicker("Video", seeds, (n) => action(() => show(n))()), stage];
}
