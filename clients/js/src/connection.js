// A WebSocket to /act that opens again when it ends. The crowd's `poll` drives it.

import { Backoff } from "./backoff.js";
import { RollcastError } from "./errors.js";
import { decodeResponse } from "./messages.js";

const PROTOCOL = "rollcast.v1.protobuf";
const SUBPROTOCOL_CHARACTERS = /^[\w!#$%&'*+.^`|~-]+$/;
const REFUSALS = { 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "UNIMPLEMENTED" };
const DIAGNOSIS_TIMEOUT = 5000;

function actUrl(address) {
  const url = /^wss?:\/\//.test(address) && URL.canParse(address) && new URL(address);
  if (!url || url.hash) {
    throw new RollcastError(`An address is like ws://host:8000 or wss://host, not ${address}.`);
  }
  url.pathname = url.pathname.replace(/(\/act)?\/?$/, "/act");
  return url.href;
}

/** Neither a WebSocket nor `fetch` tells these causes apart. */
function whatToCheck(url) {
  const checks = ["a server has its HTTP port there"];
  if (url.startsWith("wss:")) checks.push("its certificate is trusted");
  if (globalThis.location) checks.push("--allow-origin lets this page in");
  return `Check that ${checks.join(", and that ")}.`;
}

export class Connection {
  #urls;
  #token;
  #turn = 0;
  #socket = null;
  #isOpen = false;
  #hasAnswered = false;
  #hasEverOpened = false;
  #backoff = new Backoff();
  #events = [];
  #diagnosis = null;

  constructor(address, token) {
    if (typeof WebSocket === "undefined") {
      const message = "There is no WebSocket here. Use Node 22, or --experimental-websocket.";
      throw new RollcastError(message, { code: "FAILED_PRECONDITION" });
    }
    this.#urls = [address].flat().map(actUrl);
    if (!this.#urls.length) throw new RollcastError("The list of addresses is empty.");
    if (token && !SUBPROTOCOL_CHARACTERS.test(token)) {
      throw new RollcastError(
        "A WebSocket's token cannot hold characters such as /, = or a space. " +
          "`openssl rand -hex 32` makes one that works.",
        { code: "UNAUTHENTICATED" },
      );
    }
    this.#token = token;
  }

  get isOpen() {
    return this.#isOpen;
  }

  get isOpening() {
    return this.#socket !== null && !this.#isOpen;
  }

  /** What has happened since the last call, in order: {response, time}, {ended} or {error}. */
  takeEvents() {
    return this.#events.splice(0);
  }

  openIfDue() {
    if (this.#socket || !this.#backoff.isDue) return;
    const url = this.#urls[this.#turn % this.#urls.length];
    try {
      this.#socket = new WebSocket(url, [PROTOCOL, ...(this.#token ? ["bearer", this.#token] : [])]);
    } catch (error) {
      // As when a page from https: names a ws: address.
      this.#report(`Cannot open ${url}: ${error.message}`, "FAILED_PRECONDITION");
      this.#turn++;
      this.#backoff.fail();
      return;
    }
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onopen = () => (this.#isOpen = this.#hasEverOpened = true);
    this.#socket.onmessage = ({ data }) => this.#receive(url, data);
    this.#socket.onerror = this.#socket.onclose = () => this.drop();
  }

  send(bytes) {
    this.#socket.send(bytes);
  }

  /** Give up this socket, and turn to the next address after a pause. */
  drop() {
    this.#backoff.fail();
    if (this.isOpening) this.#diagnose(this.#socket.url);
    this.#end();
  }

  close() {
    this.#diagnosis?.abort();
    this.#end();
  }

  #end() {
    const socket = this.#socket;
    if (!socket) return;
    socket.onopen = socket.onmessage = socket.onerror = socket.onclose = null;
    socket.close();
    this.#socket = null;
    this.#isOpen = this.#hasAnswered = false;
    this.#turn++;
    this.#events.push({ ended: true });
  }

  #receive(url, data) {
    let response;
    try {
      if (typeof data === "string") throw new Error("it is text");
      response = decodeResponse(new Uint8Array(data));
    } catch (error) {
      this.#report(`Cannot read a message from ${url}: ${error.message}.`, "INTERNAL");
      this.drop();
      return;
    }
    this.#events.push({ response, time: performance.now() });
    if (response.draining) {
      // A server that is stopping drains each new stream at once, so those get a pause.
      if (!this.#hasAnswered) this.#backoff.fail();
      this.#end(); // Now, because the server waits for it, and a hidden tab does not poll.
    } else {
      this.#hasAnswered = true;
      this.#backoff.succeed();
    }
  }

  /** A WebSocket does not say why it was refused, so ask the same path over HTTP. */
  async #diagnose(url) {
    if (this.#diagnosis) return;
    const { signal } = (this.#diagnosis = new AbortController());
    const timer = setTimeout(() => this.#diagnosis.abort(), DIAGNOSIS_TIMEOUT);
    const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
    const response = await fetch(url.replace("ws", "http"), { headers, signal }).catch(() => null);
    const problem = await response?.json().catch(() => null);
    clearTimeout(timer);
    this.#diagnosis = null;
    if (this.#isOpen) return;
    if (response?.status === 401) {
      const cause = this.#token ? "The token is wrong for" : "A token is needed for";
      this.#report(`${cause} ${url}.`, REFUSALS[401]);
    } else if (response?.status in REFUSALS) {
      const detail = problem?.detail ?? `It answered ${response.status}.`;
      this.#report(`${url} refuses the connection. ${detail}`, REFUSALS[response.status]);
    } else if (!this.#hasEverOpened && this.#backoff.failures >= this.#urls.length) {
      // Later outages are expected, and show in the status.
      const message = response?.ok
        ? `${url} opens no WebSocket. Is it at --max-streams, or behind a proxy?`
        : `Cannot reach ${this.#urls.join(" or ")}. ${whatToCheck(url)}`;
      this.#report(message, "UNAVAILABLE");
    }
  }

  #report(message, code) {
    this.#events.push({ error: new RollcastError(message, { code }) });
  }
}
