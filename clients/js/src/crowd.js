// The agents of one policy. rollcast.d.ts documents the public members.

import { Agent } from "./agent.js";
import { Backoff } from "./backoff.js";
import { Connection } from "./connection.js";
import { RollcastError } from "./errors.js";
import { elementCount, encodeAct, encodeDescribe, MODES } from "./messages.js";
import { checkMask, checkObservation, copyNumbers, copyObservation } from "./observations.js";
import { checkFits, split } from "./split.js";

const MAX_AUTO_STATE_BYTES = 256 * 1024;
// How long a silent server is given if reconnecting would lose memory, in milliseconds.
const MAX_SILENCE = 30_000;
// After a longer gap between polls it was the game that paused, and an answer may be unread.
const MAX_POLL_GAP = 1000;
// A server sums rewards as float32, and would refuse one that overflows each time it was sent again.
const MAX_REWARD = 1e30;

const DEFAULTS = {
  address: undefined,
  policy: undefined,
  token: undefined,
  mode: undefined,
  keepState: "auto",
  fallback: null,
  timeout: 5000,
  onError: (error) => console.error(`Rollcast: ${error.message}`),
  onInvalid: ({ id, tick, message }) =>
    console.warn(`Rollcast: agent ${id} got no action for tick ${tick}. ${message}`),
  onMemoryLost: (ids) =>
    console.warn(`Rollcast: these agents lost their memory and start again: ${ids.join(", ")}.`),
  onMoved: (ids) =>
    console.warn(`Rollcast: these agents were forced onto another version: ${ids.join(", ")}.`),
};

function need(condition, message) {
  if (!condition) throw new RollcastError(message);
}

function needWhole(name, value) {
  const isWhole = Number.isSafeInteger(value) && value >= 0;
  need(isWhole, `${name} must be an integer from 0 to 2^53 - 1, not ${typeof value} ${value}.`);
}

function checkOptions(given) {
  const options = { ...DEFAULTS };
  for (const [name, value] of Object.entries(given ?? {})) {
    need(name in DEFAULTS, `There is no option ${name}. There are: ${Object.keys(DEFAULTS).join(", ")}.`);
    options[name] = value ?? DEFAULTS[name];
  }
  const { policy, mode, keepState, timeout, fallback } = options;
  need(policy && typeof policy === "string", "policy must be a policy's name.");
  need(mode === undefined || mode in MODES, `mode must be "greedy" or "sample", not ${mode}.`);
  need(["auto", true, false].includes(keepState), 'keepState must be "auto", true or false.');
  need(timeout > 0, `timeout must be a positive number of milliseconds, not ${timeout}.`);
  return { ...options, fallback: fallback === null ? null : [...copyNumbers("fallback", fallback)] };
}

const randomSeed = () => Math.floor(Math.random() * Number.MAX_SAFE_INTEGER);

/** The server did not take this decision, so its reward goes with the agent's next, or its leave. */
function keepReward({ agent, reward }) {
  agent.dueReward += reward;
}

export class Crowd {
  #options;
  #connection;
  #agents = new Map();
  /** By id, the agents that have left, and that the current stream may still hold. */
  #leaving = new Map();
  /** Whether the game has reported any reward. Until then, requests carry none. */
  #hasRewards = false;
  #hasWarnedUncounted = false;
  /** A decision is in one of three places: queued by agent, in flight, or to be sent again. */
  #queued = new Map();
  #inFlight = [];
  #unanswered = [];
  #retry = new Backoff();
  #info = null;
  #needsInfo = true;
  #tick = 0;
  #late = 0;
  #roundTrip = null;
  #isClosed = false;
  #lastPoll = performance.now();
  #silence = 0;
  #lastRepeatedError = null;
  /** What the poll in progress has for the game, which hears of it once the crowd is consistent. */
  #answers = [];
  #callbacks = [];

  constructor(options) {
    this.#options = checkOptions(options);
    this.#connection = new Connection(this.#options.address, this.#options.token);
    this.#connection.openIfDue();
  }

  get info() {
    return this.#info;
  }

  get tick() {
    return this.#tick;
  }

  get late() {
    return this.#late;
  }

  get roundTrip() {
    return this.#roundTrip;
  }

  get size() {
    return this.#agents.size;
  }

  get status() {
    if (this.#isClosed) return "closed";
    if (!this.#info) return "connecting";
    return this.#connection.isOpen ? "connected" : "reconnecting";
  }

  has(id) {
    return this.#agents.has(id);
  }

  spawn(id, seed = randomSeed()) {
    this.#needOpen();
    needWhole("An id", id);
    needWhole("A seed", seed);
    need(!this.has(id), `Agent ${id} has already spawned.`);
    this.#agents.set(id, new Agent(id, seed));
  }

  reset(id) {
    const agent = this.#agent(id);
    agent.resets++;
    agent.isLate = false;
    this.#queued.delete(agent);
  }

  leave(id) {
    const agent = this.#agent(id);
    agent.hasLeft = true;
    this.#agents.delete(id);
    this.#queued.delete(agent);
    // Of the agents that have had one id, the stream can hold only the first.
    if ((agent.hasMemory || this.#inFlight.length) && !this.#leaving.has(id)) this.#leaving.set(id, agent);
  }

  addReward(id, reward) {
    this.#needOpen();
    const agent = this.#agent(id);
    if (typeof reward !== "number" || !(Math.abs(reward) <= MAX_REWARD)) {
      const given = `${typeof reward} ${reward}`;
      throw new RollcastError(`A reward must be finite and at most 1e30 in size, not ${given}.`);
    }
    agent.newReward += reward;
    this.#hasRewards = true;
  }

  submit(id, observation, mask = null) {
    this.#needOpen();
    const agent = this.#agent(id);
    const decision = {
      agent,
      tick: this.#tick,
      resets: agent.resets,
      observation: copyObservation(observation),
      mask: mask === null ? null : copyNumbers("mask", mask),
      reward: 0,
      isCounted: false,
    };
    agent.dueReward += agent.newReward;
    agent.newReward = 0;
    if (this.#queued.has(agent)) this.#countIfLate(this.#queued.get(agent));
    this.#queued.set(agent, decision);
  }

  action(id) {
    const { action, isLate } = this.#agent(id);
    return action && !isLate ? action : (this.#options.fallback?.slice() ?? action);
  }

  version(id) {
    return this.#agent(id).version;
  }

  isLate(id) {
    return this.#agent(id).isLate;
  }

  poll() {
    this.#needOpen();
    this.#takeEvents();
    this.#checkSilence();
    this.#connection.openIfDue();
    if (this.#connection.isOpen && !this.#inFlight.length && this.#retry.isDue) this.#send();
    const inFlight = this.#inFlight.flatMap((request) => request.decisions);
    for (const decisions of [this.#unanswered, inFlight, this.#queued.values()]) {
      for (const decision of decisions) this.#countIfLate(decision);
    }
    this.#tick++;
    return this.#deliver();
  }

  close() {
    const unsent = [...this.#agents.values()].filter((agent) => agent.resets > agent.resetsTaken);
    this.#warnIfUncounted([...unsent, ...this.#leaving.values()]);
    this.#isClosed = true;
    this.#connection.close();
  }

  #needOpen() {
    need(!this.#isClosed, "This crowd is closed.");
  }

  #agent(id) {
    need(this.has(id), `There is no agent ${id}. It has not spawned, or it has left.`);
    return this.#agents.get(id);
  }

  #countIfLate(decision) {
    if (decision.tick === this.#tick || decision.agent.hasLeft) return;
    decision.agent.isLate = true;
    if (!decision.isCounted) this.#late++;
    decision.isCounted = true;
  }

  #deliver() {
    const answers = this.#answers.splice(0);
    for (const [name, argument] of this.#callbacks.splice(0)) {
      try {
        this.#options[name](argument);
      } catch (error) {
        console.error(`Rollcast: ${name} threw.`, error); // Rethrowing would lose the answers.
      }
    }
    return answers
      .filter(({ agent }) => !agent.hasLeft)
      .map(({ agent, action, tick }) => ({ id: agent.id, action, tick }));
  }

  // Sending

  #send() {
    this.#silence = 0;
    const sentAt = performance.now();
    if (this.#needsInfo) {
      this.#inFlight.push({ isDescribe: true, decisions: [], leavers: [] });
      this.#connection.send(encodeDescribe(this.#options.policy));
      return;
    }
    const [{ policy, mode, keepState }, info] = [this.#options, this.#info];
    const all = this.#takeDecisions().flatMap((decision) => this.#row(decision) ?? []);
    const isSmall = all.length * info.stateBytes <= MAX_AUTO_STATE_BYTES;
    const returnState = keepState === "auto" ? isSmall : keepState;
    const notHeld = [...this.#leaving.values()].filter((agent) => !agent.isHeld);
    for (const { id } of notHeld) this.#leaving.delete(id);
    this.#warnIfUncounted(notHeld);
    const options = { policy, mode, info, returnState, withRewards: this.#hasRewards };
    for (const { rows, leave } of split(all, this.#leaving, info)) {
      const leavers = leave.map((id) => this.#leaving.get(id));
      const decisions = rows.map((row) => row.decision);
      const withSeeds = rows.some((row) => row.reset || !row.decision.agent.isHeld);
      this.#inFlight.push({ decisions, leavers, sentAt });
      this.#connection.send(encodeAct({ ...options, rows, leavers, withSeeds }));
    }
    this.#leaving.clear();
  }

  /** Unanswered decisions go before any newer ones, so that memory sees them in order. */
  #takeDecisions() {
    this.#unanswered.filter(({ agent }) => agent.hasLeft).forEach(keepReward);
    const again = this.#unanswered.splice(0).filter(({ agent }) => !agent.hasLeft);
    if (again.length) return again;
    const decisions = [...this.#queued.values()];
    this.#queued.clear();
    for (const decision of decisions) {
      decision.reward = decision.agent.dueReward;
      decision.agent.dueReward = 0;
    }
    return decisions;
  }

  #row(decision) {
    const { agent } = decision;
    try {
      const row = {
        decision,
        id: agent.id,
        seed: agent.seed,
        reset: decision.resets > agent.resetsTaken,
        reward: decision.reward,
        observations: checkObservation(decision.observation, this.#info.observations),
        mask: checkMask(decision.mask, this.#info),
        state: agent.isHeld ? null : agent.state,
      };
      checkFits(row, this.#info);
      return row;
    } catch (error) {
      if (!(error instanceof RollcastError)) throw error;
      this.#reportInvalid(decision, error.message);
      return null;
    }
  }

  // Receiving

  #takeEvents() {
    for (const { error, ended, response, time } of this.#connection.takeEvents()) {
      if (error) {
        this.#reportOnce(error);
        continue;
      }
      this.#silence = 0;
      if (ended) this.#handleEnd();
      else if (response.draining) this.#handleDraining(response.draining);
      else this.#handleResponse(this.#inFlight.shift(), response, time);
    }
  }

  #handleResponse(request, response, time) {
    if (response.error) {
      this.#handleError(request, response.error);
      return;
    }
    this.#lastRepeatedError = null;
    if (request.isDescribe) {
      [this.#info, this.#needsInfo] = [response.info, false];
      this.#checkFallback();
      return;
    }
    this.#retry.succeed();
    if (request.decisions.length) this.#roundTrip = time - request.sentAt;
    const skipped = new Map(response.skipped.map(({ row, message }) => [row, message]));
    request.decisions.forEach((decision, row) => {
      if (skipped.has(row)) {
        this.#reportInvalid(decision, skipped.get(row));
        return;
      }
      const [{ agent, tick, resets }, action] = [decision, response.actions[row]];
      agent.action = action;
      agent.version = response.versions[row] ?? response.version;
      agent.state = response.states?.[row] ?? null;
      agent.resetsTaken = resets;
      agent.isHeld = agent.hasMemory = true;
      agent.isLate = false;
      this.#answers.push({ agent, action, tick });
    });
    if (response.moved.length) this.#reportMoved(request.decisions, new Set(response.moved));
  }

  #checkFallback() {
    const [{ fallback }, size] = [this.#options, elementCount(this.#info.action.shape)];
    if (!fallback || fallback.length === size) return;
    this.#options.fallback = null;
    const message = `The fallback is not used: it has ${fallback.length} numbers, but an action has ${size}.`;
    this.#callbacks.push(["onError", new RollcastError(message)]);
  }

  #handleError({ isDescribe, decisions, leavers }, { message, ...details }) {
    this.#retry.fail();
    for (const agent of leavers) this.#leaving.set(agent.id, agent);
    const agents = decisions.map(({ agent }) => agent).filter((agent) => !agent.hasLeft);
    const error = new RollcastError(message, { ...details, ids: agents.map(({ id }) => id) });
    // As when the server no longer has the version that made their state.
    const refused = error.field === "state" ? agents.filter((a) => a.state && !a.isHeld) : [];
    if (error.code === "UNAVAILABLE" || error.reason === "OVERLOADED" || refused.length) {
      this.#loseMemory(refused);
      this.#unanswered = this.#unanswered.concat(decisions);
      return;
    }
    this.#needsInfo = true;
    decisions.forEach(keepReward);
    for (const agent of agents) agent.isLate = false;
    if (isDescribe) this.#reportOnce(error);
    else this.#callbacks.push(["onError", error]);
  }

  #handleDraining(policies) {
    for (const { ids, states } of policies) {
      ids.forEach((id, row) => {
        const agent = this.#agents.get(id);
        if (agent?.isHeld) agent.state = states[row]; // Otherwise it is that of one who has left.
      });
    }
  }

  #handleEnd() {
    this.#warnIfUncounted([...this.#inFlight.flatMap(({ leavers }) => leavers), ...this.#leaving.values()]);
    const inFlight = this.#inFlight.splice(0).flatMap((request) => request.decisions);
    this.#unanswered = this.#unanswered.concat(inFlight);
    this.#leaving.clear();
    const agents = [...this.#agents.values()];
    for (const agent of agents) agent.isHeld = false;
    this.#loseMemory(agents.filter((agent) => agent.wouldLoseMemory));
  }

  #checkSilence() {
    const now = performance.now();
    const isWaiting = this.#inFlight.length > 0 || this.#connection.isOpening;
    this.#silence = isWaiting ? this.#silence + Math.min(now - this.#lastPoll, MAX_POLL_GAP) : 0;
    this.#lastPoll = now;
    if (this.#silence <= this.#options.timeout) return;
    const wouldLoseMemory = [...this.#agents.values()].some((agent) => agent.wouldLoseMemory);
    if (wouldLoseMemory && this.#silence <= MAX_SILENCE) return;
    this.#connection.drop();
    this.#takeEvents();
  }

  // Reporting

  #loseMemory(agents) {
    for (const agent of agents) agent.forget();
    if (agents.length) this.#callbacks.push(["onMemoryLost", agents.map(({ id }) => id)]);
  }

  #reportMoved(decisions, moved) {
    const agents = decisions.map(({ agent }) => agent).filter(({ id, hasLeft }) => moved.has(id) && !hasLeft);
    if (agents.length) this.#callbacks.push(["onMoved", agents.map(({ id }) => id)]);
  }

  /** For agents whose episodes have ended without a stream to tell. */
  #warnIfUncounted(agents) {
    if (!this.#hasRewards || this.#hasWarnedUncounted || !agents.some((agent) => agent.hasMemory)) return;
    this.#hasWarnedUncounted = true;
    console.warn("Rollcast: some returns may not be counted, because their agents' stream ended first.");
  }

  #reportInvalid(decision, message) {
    const { agent, tick } = decision;
    keepReward(decision);
    agent.isLate = false;
    if (!agent.hasLeft) this.#callbacks.push(["onInvalid", { id: agent.id, tick, message }]);
  }

  /** For a failure that comes again with each attempt, such as a wrong token. */
  #reportOnce(error) {
    if (error.message !== this.#lastRepeatedError) this.#callbacks.push(["onError", error]);
    this.#lastRepeatedError = error.message;
  }
}
