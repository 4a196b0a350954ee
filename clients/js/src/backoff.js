const [FIRST_DELAY, MAX_DELAY] = [50, 2000];

/** When to try again: after 50 ms, doubling to 2 s, each shortened by up to half at random. */
export class Backoff {
  failures = 0;
  #due = 0;

  get isDue() {
    return performance.now() >= this.#due;
  }

  fail() {
    const delay = Math.min(FIRST_DELAY * 2 ** this.failures++, MAX_DELAY);
    this.#due = performance.now() + delay * (1 - Math.random() / 2);
  }

  succeed() {
    this.failures = this.#due = 0;
  }
}
