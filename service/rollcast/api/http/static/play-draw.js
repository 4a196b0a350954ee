// Draws the world on a canvas.

import { SPARK_SECONDS, WAVE } from "./play-world.js";

const FIELD_AREA = 7;
const GRID = 0.2;
const KINDS = ["#9d7bff", "#ff5fa2", "#ffb454"];
const [PLAYER, HURT, OFFLINE] = ["#6fe3ff", "#ff6b6b", "#566180"];
const TURN = 2 * Math.PI;

export class View {
  /** Half the field's width and height. It follows the canvas's shape. */
  field = { x: 1, y: 1 };
  #canvas;
  #pen;

  constructor(canvas) {
    this.#canvas = canvas;
    this.#pen = canvas.getContext("2d");
    new ResizeObserver(() => this.#resize()).observe(canvas);
  }

  /** Where a pointer event is on the field. */
  locate({ offsetX, offsetY }) {
    const { clientWidth, clientHeight } = this.#canvas;
    return {
      x: ((2 * offsetX) / clientWidth - 1) * this.field.x,
      y: ((2 * offsetY) / clientHeight - 1) * this.field.y,
    };
  }

  draw(world, isLive) {
    const [pen, { width, height }] = [this.#pen, this.#canvas];
    const scale = width / (2 * this.field.x);
    pen.reset();
    pen.setTransform(scale, 0, 0, scale, width / 2, height / 2);
    pen.lineCap = "round";
    this.#drawGrid();
    KINDS.forEach((color, kind) => {
      const chasers = [...world.chasers.values()].filter((chaser) => chaser.kind === kind);
      this.#drawChasers(chasers, isLive ? color : OFFLINE);
    });
    for (const spark of world.sparks) this.#drawSpark(spark);
    for (const wave of world.waves) this.#drawWave(wave);
    this.#drawPlayer(world);
  }

  #resize() {
    const { clientWidth, clientHeight } = this.#canvas;
    if (!clientWidth || !clientHeight) return;
    const density = Math.min(devicePixelRatio, 2);
    this.#canvas.width = clientWidth * density;
    this.#canvas.height = clientHeight * density;
    this.field.x = Math.sqrt((FIELD_AREA * clientWidth) / clientHeight) / 2;
    this.field.y = (this.field.x * clientHeight) / clientWidth;
  }

  #stroke(color, width, alpha, trace) {
    Object.assign(this.#pen, { strokeStyle: color, lineWidth: width, globalAlpha: alpha });
    this.#pen.beginPath();
    trace(this.#pen);
    this.#pen.stroke();
  }

  #fill(color, alpha, trace) {
    Object.assign(this.#pen, { fillStyle: color, globalAlpha: alpha });
    this.#pen.beginPath();
    trace(this.#pen);
    this.#pen.fill();
  }

  #drawGrid() {
    const { x, y } = this.field;
    Object.assign(this.#pen, { fillStyle: "#7aa7ff", globalAlpha: 0.07 });
    for (let at = -Math.floor(x / GRID) * GRID; at < x; at += GRID) {
      this.#pen.fillRect(at, -y, 0.003, 2 * y);
    }
    for (let at = -Math.floor(y / GRID) * GRID; at < y; at += GRID) {
      this.#pen.fillRect(-x, at, 2 * x, 0.003);
    }
  }

  #drawChasers(chasers, color) {
    for (const { x, y, vx, vy, speed } of chasers) {
      const angle = Math.atan2(vy, vx);
      const [cos, sin] = [0.011 * Math.cos(angle), 0.011 * Math.sin(angle)];
      this.#fill(color, 0.2, (pen) => {
        pen.moveTo(x - 0.6 * sin, y + 0.6 * cos);
        pen.lineTo(x + 0.6 * sin, y - 0.6 * cos);
        pen.lineTo(x - 0.3 * vx * speed, y - 0.3 * vy * speed);
      });
      this.#fill(color, 1, (pen) => {
        pen.moveTo(x + 2 * cos, y + 2 * sin);
        pen.lineTo(x - 1.3 * (cos + sin), y - 1.3 * (sin - cos));
        pen.lineTo(x - 0.5 * cos, y - 0.5 * sin);
        pen.lineTo(x - 1.3 * (cos - sin), y - 1.3 * (sin + cos));
      });
    }
  }

  #drawSpark({ x, y, kind, age, angle, reach }) {
    const progress = age / SPARK_SECONDS;
    const away = reach * Math.sqrt(progress);
    Object.assign(this.#pen, { fillStyle: KINDS[kind], globalAlpha: 1 - progress });
    this.#pen.fillRect(x + away * Math.cos(angle), y + away * Math.sin(angle), 0.009, 0.009);
  }

  #drawWave({ x, y, radius, age }) {
    const left = 1 - age / WAVE.seconds;
    const ring = (pen) => pen.arc(x, y, radius, 0, TURN);
    this.#fill(PLAYER, 0.12 * left, ring);
    this.#stroke(PLAYER, 0.012, left, ring);
  }

  #drawPlayer({ player: { x, y, charge, hurt }, blades }) {
    const color = hurt ? HURT : PLAYER;
    const glow = this.#pen.createRadialGradient(x, y, 0, x, y, 0.26);
    glow.addColorStop(0, color);
    glow.addColorStop(1, `${color}00`);
    this.#fill(glow, 0.3, (pen) => pen.arc(x, y, 0.26, 0, TURN));
    this.#fill("#fff", 1, (pen) => pen.arc(x, y, 0.028, 0, TURN));
    this.#stroke(color, 0.009, charge < 1 ? 0.5 : 1, (pen) => {
      pen.arc(x, y, 0.048, -TURN / 4, (charge - 0.25) * TURN);
    });
    for (const blade of blades) {
      const orbit = Math.hypot(blade.x - x, blade.y - y);
      this.#stroke(PLAYER, 0.012, 0.35, (pen) => pen.arc(x, y, orbit, blade.angle - 0.9, blade.angle));
      this.#fill(PLAYER, 1, (pen) => pen.arc(blade.x, blade.y, 0.018, 0, TURN));
    }
  }
}
