// Rollcast's client for browsers and Node. rollcast.d.ts documents it.

export { Crowd } from "./crowd.js";
export { RollcastError } from "./errors.js";
