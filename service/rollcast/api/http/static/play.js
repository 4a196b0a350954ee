// The game at /play: its loop, and all of its use of the Rollcast client.

import { Crowd } from "./client/rollcast.js";
import { Controls } from "./play-controls.js";
import { View } from "./play-draw.js";
import { Hud } from "./play-hud.js";
import { World } from "./play-world.js";

const TOKEN = "rollcast-token"; // Shared with the rest of the page.
const MIN_FRAME = 12; // Milliseconds. A fast display would only ask for more decisions.
const MAX_STEP = 0.05; // Seconds.

const canvas = document.querySelector("canvas");
const [view, hud] = [new View(canvas), new Hud(connect)];
const controls = new Controls(canvas, view);
const world = new World(view.field, {
  onSpawn: (id) => crowd.spawn(id),
  onDeath: (id) => crowd.leave(id),
});
let crowd = null;
let lastFrame = 0;

function connect(token) {
  crowd?.close();
  crowd = null;
  world.chasers.clear();
  const address = location.origin.replace("http", "ws");
  const onError = (error) => hud.showError(error, Boolean(token));
  try {
    crowd = new Crowd({ address, token, policy: "chase", onError });
    if (token) sessionStorage.setItem(TOKEN, token);
  } catch (error) {
    onError(error);
  }
}

function decide() {
  for (const chaser of world.chasers.values()) crowd.submit(chaser.id, world.observe(chaser));
  const answers = crowd.poll();
  hud.count(crowd, answers.length);
}

function frame(now) {
  requestAnimationFrame(frame);
  if (now - lastFrame < MIN_FRAME) return;
  const seconds = Math.min((now - lastFrame) / 1000, MAX_STEP);
  lastFrame = now;

  if (crowd) decide();
  // A late character repeats its last action. With no server at all, it coasts to a stop.
  const isLive = crowd?.status === "connected";
  world.step(seconds, controls.read(), isLive && ((id) => crowd.action(id)));
  view.draw(world, isLive);
  hud.show(now, crowd, world);
}

connect(sessionStorage.getItem(TOKEN));
requestAnimationFrame(frame);
