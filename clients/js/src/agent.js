/** What a crowd knows of one agent. An id that leaves and spawns again gets another of these. */
export class Agent {
  action = null;
  version = null;
  isLate = false;
  hasLeft = false;
  /** The last known state, or null. */
  state = null;
  /** Whether it has been answered since it spawned or lost its memory. */
  hasMemory = false;
  /** Whether the current stream holds it. */
  isHeld = false;
  /** How often the game has reset it, and how many of those resets the server has taken. */
  resets = 0;
  resetsTaken = 0;
  /** The rewards since its last submission, and the earlier ones that are still to be sent. */
  newReward = 0;
  dueReward = 0;

  constructor(id, seed) {
    this.id = id;
    this.seed = seed;
  }

  get wouldLoseMemory() {
    return this.hasMemory && !this.state;
  }

  get unsentReward() {
    return this.dueReward + this.newReward;
  }

  forget() {
    this.state = null;
    this.hasMemory = false;
  }
}
