// Mouse, touch and keys, as one input.

const KEYS = {
  left: ["ArrowLeft", "KeyA"],
  right: ["ArrowRight", "KeyD"],
  up: ["ArrowUp", "KeyW"],
  down: ["ArrowDown", "KeyS"],
};
const GAME_KEYS = [...Object.values(KEYS).flat(), "Space"];

export class Controls {
  #held = new Set();
  #target = null;
  #fire = false;
  #isIdle = true;

  constructor(canvas, view) {
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      this.#target = view.locate(event);
      this.#isIdle = false;
      if (event.type === "pointerdown" && event.pointerType !== "touch") this.#fire = true;
    };
    canvas.onpointerup = (event) => {
      if (event.pointerType === "touch") this.#fire = true;
    };
    addEventListener("keydown", (event) => this.#press(event));
    addEventListener("keyup", ({ code }) => this.#held.delete(code));
    addEventListener("blur", () => this.#held.clear());
  }

  /** The player plays by itself while `isIdle`, which lasts until the first input. */
  read() {
    const isHeld = (way) => KEYS[way].some((code) => this.#held.has(code));
    const direction = { x: isHeld("right") - isHeld("left"), y: isHeld("down") - isHeld("up") };
    const input = { direction, target: this.#target, fire: this.#fire, isIdle: this.#isIdle };
    this.#fire = false;
    return input;
  }

  #press(event) {
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (isShortcut || !GAME_KEYS.includes(event.code) || event.target.closest("form")) return;
    event.preventDefault();
    this.#isIdle = false;
    this.#held.add(event.code);
    if (event.code === "Space") this.#fire = true;
    else this.#target = null;
  }
}
