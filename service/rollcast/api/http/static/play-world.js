// The game's rules. The field's centre is (0, 0), and its area is the same on every screen.

const POPULATION = 400;
const SPAWNS_PER_SECOND = 240;
const SPACING = 0.05;
const PLAYER = { speed: 1.3, radius: 0.045, damage: 0.04, repairPerSecond: 0.08 };
const BLADES = { count: 3, orbit: 0.15, reach: 0.04, turnsPerSecond: 0.7 };
export const WAVE = { reach: 0.55, seconds: 0.4, cooldown: 1.5 };
export const SPARK_SECONDS = 0.5;

const between = (low, high) => low + Math.random() * (high - low);
const clamp = (value, limit) => Math.max(-limit, Math.min(limit, value));
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const around = ({ x, y }, angle, radius) => ({
  x: x + Math.cos(angle) * radius,
  y: y + Math.sin(angle) * radius,
});

export class World {
  time = 0;
  score = 0;
  best = 0;
  player = { x: 0, y: 0, shield: 1, charge: 1, hurt: 0 };
  chasers = new Map();
  blades = [];
  waves = [];
  sparks = [];
  #field;
  #events;
  #nextId = 0;

  /** `field` has half the width and height, as `x` and `y`. */
  constructor(field, events) {
    this.#field = field;
    this.#events = events;
  }

  /** What `chase` expects. Each aims beside the player until it is close, so that they flank. */
  observe({ x, y, vx, vy, flank }) {
    const target = around(this.player, flank, 0.6 * distance({ x, y }, this.player));
    return [target.x - x, target.y - y, vx, vy];
  }

  /** `actionOf` gives a character's acceleration by id. Without it, none spawns or steers. */
  step(seconds, input, actionOf) {
    this.time += seconds;
    this.#movePlayer(seconds, input);
    if (actionOf) this.#spawn(Math.ceil(SPAWNS_PER_SECOND * seconds));
    for (const chaser of this.chasers.values()) {
      this.#moveChaser(chaser, seconds, (actionOf && actionOf(chaser.id)) || [0, 0]);
    }
    this.#separate();
    for (const effect of [...this.waves, ...this.sparks]) effect.age += seconds;
    for (const wave of this.waves) wave.radius = wave.reach * Math.sqrt(wave.age / WAVE.seconds);
    this.waves = this.waves.filter(({ age }) => age < WAVE.seconds);
    this.sparks = this.sparks.filter(({ age }) => age < SPARK_SECONDS);
    this.#collide();
  }

  #movePlayer(seconds, { direction, target, fire, isIdle }) {
    const { player } = this;
    if (isIdle) {
      const { x, y } = this.#field;
      target = { x: 0.6 * x * Math.sin(this.time * 0.6), y: 0.6 * y * Math.sin(this.time * 0.9) };
    }
    const way = target ? { x: target.x - player.x, y: target.y - player.y } : direction;
    const share = Math.min(1, (PLAYER.speed * seconds) / Math.hypot(way.x, way.y));
    player.x = clamp(player.x + way.x * share, this.#field.x - PLAYER.radius);
    player.y = clamp(player.y + way.y * share, this.#field.y - PLAYER.radius);
    player.shield = Math.min(1, player.shield + PLAYER.repairPerSecond * seconds);
    player.charge = Math.min(1, player.charge + seconds / WAVE.cooldown);
    player.hurt = Math.max(0, player.hurt - 4 * seconds);
    if (player.charge === 1 && (fire || (isIdle && player.hurt))) this.#sendWave(WAVE.reach);
    this.blades = Array.from({ length: BLADES.count }, (_, index) => {
      const angle = 2 * Math.PI * (this.time * BLADES.turnsPerSecond + index / BLADES.count);
      return { ...around(player, angle, BLADES.orbit), angle };
    });
  }

  #sendWave(reach) {
    this.player.charge = 0;
    this.waves.push({ x: this.player.x, y: this.player.y, reach, radius: 0, age: 0 });
  }

  #spawn(most) {
    for (let left = Math.min(most, POPULATION - this.chasers.size); left > 0; left--) {
      const { x, y } = this.#field;
      const side = Math.random() < 0.5 ? -1 : 1;
      const isAboveOrBelow = Math.random() < x / (x + y);
      const place = isAboveOrBelow
        ? { x: between(-x, x), y: side * y }
        : { x: side * x, y: between(-y, y) };
      const [id, kind] = [this.#nextId++, Math.floor(between(0, 3))];
      const speed = 0.22 + 0.12 * kind + between(0, 0.08);
      this.chasers.set(id, { id, ...place, vx: 0, vy: 0, kind, speed, flank: between(0, 7) });
      this.#events.onSpawn(id);
    }
  }

  /** The dynamics that the policy was trained on, at any frame rate, and slowed by `speed`. */
  #moveChaser(chaser, seconds, [ax, ay]) {
    const kept = 0.9 ** (60 * seconds);
    chaser.vx = kept * chaser.vx + (1 - kept) * ax;
    chaser.vy = kept * chaser.vy + (1 - kept) * ay;
    chaser.x = clamp(chaser.x + chaser.vx * chaser.speed * seconds, this.#field.x);
    chaser.y = clamp(chaser.y + chaser.vy * chaser.speed * seconds, this.#field.y);
  }

  /** Push apart those that overlap. Sorting spares most pairs the test. */
  #separate() {
    const sorted = [...this.chasers.values()].sort((a, b) => a.x - b.x);
    sorted.forEach((a, index) => {
      for (let next = index + 1; next < sorted.length && sorted[next].x - a.x < SPACING; next++) {
        const [b, gap] = [sorted[next], distance(a, sorted[next])];
        if (gap >= SPACING || gap === 0) continue;
        const push = (0.2 * (SPACING - gap)) / gap;
        const [dx, dy] = [(b.x - a.x) * push, (b.y - a.y) * push];
        [a.x, a.y, b.x, b.y] = [a.x - dx, a.y - dy, b.x + dx, b.y + dy];
      }
    });
  }

  #collide() {
    const { player } = this;
    for (const chaser of this.chasers.values()) {
      if (
        this.blades.some((blade) => distance(blade, chaser) < BLADES.reach) ||
        this.waves.some((wave) => distance(wave, chaser) < wave.radius)
      ) {
        this.best = Math.max(this.best, ++this.score);
        this.#kill(chaser);
      } else if (distance(player, chaser) < PLAYER.radius) {
        player.shield -= PLAYER.damage;
        player.hurt = 1;
        this.#kill(chaser);
      }
    }
    if (player.shield <= 0) {
      for (const chaser of this.chasers.values()) this.#kill(chaser);
      [player.shield, this.score] = [1, 0];
    }
  }

  #kill({ id, x, y, kind }) {
    this.chasers.delete(id);
    for (let count = 0; count < 4; count++) {
      this.sparks.push({ x, y, kind, age: 0, angle: between(0, 7), reach: between(0.03, 0.12) });
    }
    this.#events.onDeath(id);
  }
}
