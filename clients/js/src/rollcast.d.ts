/** Flat numbers in C order. An image is its bytes, in the layout that `Crowd.info` gives. */
export type Numbers = number | ArrayLike<number | boolean | bigint>;

/** One observation, or several by name. */
export type Observation = Numbers | string | Record<string, Numbers | string>;

/** Always flat: `[choice]` if discrete, one choice per branch, or the continuous values. */
export type Action = readonly number[];

export interface Answer {
  id: number;
  action: Action;
  /** The tick in which the observation was submitted. */
  tick: number;
}

/** A decision that got no action. Nothing about its agent has changed. */
export interface Invalid {
  id: number;
  tick: number;
  message: string;
}

/** One agent's array. -1 in `shape` is any length. */
export interface TensorSpec {
  name: string;
  dtype: `float${32 | 64}` | `${"int" | "uint"}${8 | 16 | 32 | 64}` | "bool" | "string";
  shape: number[];
}

export interface PolicyInfo {
  name: string;
  version: string;
  observations: TensorSpec[];
  action: TensorSpec;
  actionNames: string[];
  mask: TensorSpec | null;
  stateBytes: number;
  manifest: Record<string, unknown>;
  maxMessageBytes: number;
  maxAgents: number;
}

/** The callbacks run inside `poll`. Each one that is not given logs to the console. */
export interface CrowdOptions {
  /** The server's HTTP port, as `ws://host:8000` or `wss://host`. A list is tried in turn. */
  address: string | readonly string[];
  /** `name`, `name@alias` or `name@version`. */
  policy: string;
  token?: string | null;
  /** By default, the policy's own. */
  mode?: "greedy" | "sample";
  /**
   * Whether each answer brings the agents' state, so that they survive a killed server.
   * "auto", the default, asks for it up to 256 KiB per tick.
   */
  keepState?: "auto" | boolean;
  /** The action of an agent that is late or has had no answer. By default, its last one. */
  fallback?: Action | null;
  /** Milliseconds of silence before reconnecting: 5,000. At least 30,000 if that loses memory. */
  timeout?: number;
  /** The server cannot be reached at first, or refuses the token, the policy or a request. */
  onError?: (error: RollcastError) => void;
  onInvalid?: (invalid: Invalid) => void;
  /** These agents' state was lost with a server, so they begin a new episode. */
  onMemoryLost?: (ids: number[]) => void;
  /** An operator forced these agents onto another version, which cleared their memory. */
  onMoved?: (ids: number[]) => void;
}

export class RollcastError extends Error {
  /** The name of a gRPC status, such as "UNAUTHENTICATED" or "NOT_FOUND". */
  readonly code: string;
  readonly reason: string;
  readonly field: string;
  /** The agents whose decisions were dropped with a refused request. */
  readonly ids: number[];
}

/**
 * The agents of one policy, on a WebSocket of their own. No method waits for the network.
 * A mistake in a call, such as an unknown id, throws a `RollcastError` and changes nothing.
 */
export class Crowd {
  constructor(options: CrowdOptions);

  /** "connecting" lasts until the server has described the policy. */
  readonly status: "connecting" | "connected" | "reconnecting" | "closed";
  readonly info: PolicyInfo | null;
  /** The current tick, which is the number of polls so far. */
  readonly tick: number;
  /** How many decisions were not answered by the poll after their tick. */
  readonly late: number;
  /** Milliseconds from sending the last answered request to the arrival of its answer. */
  readonly roundTrip: number | null;
  /** The number of agents. */
  readonly size: number;

  /** Adds an agent. Ids and seeds are integers below 2^53. The default seed is random. */
  spawn(id: number, seed?: number): void;
  /** Begins a new episode with the agent's next observation, and drops one that is queued. */
  reset(id: number): void;
  /** Removes an agent, which gets no more answers. Its id may spawn again at once. */
  leave(id: number): void;
  has(id: number): boolean;

  /**
   * Adds to the reward for the agent's last action, which goes with its next `submit` or its
   * `leave`. Between `reset` and the next `submit`, it counts for the episode that has ended.
   */
  addReward(id: number, reward: number): void;
  /** Copies and queues an observation, in place of one that is still queued. */
  submit(id: number, observation: Observation, mask?: ArrayLike<number | boolean> | null): void;
  /** Returns the answers that have come, sends what is queued, and ends the tick. */
  poll(): Answer[];
  /** The agent's newest action, or the fallback, or null if there is neither. */
  action(id: number): Action | null;
  /** The policy version that gave the agent's newest action, or null if it has had none. */
  version(id: number): string | null;
  /** Whether the agent is still waiting for a decision of an earlier tick. */
  isLate(id: number): boolean;

  /** Closes the socket for good. */
  close(): void;
}
