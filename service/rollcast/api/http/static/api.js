// The server's routes. A request that lacks the right token waits until one is given.

import { h } from "./dom.js";
import { parse, parseVerbatim, stringify } from "./json.js";
import { askForToken, token } from "./token.js";

async function request(method, path, body, etag) {
  const sent = token();
  const headers = {
    ...(sent && { Authorization: `Bearer ${sent}` }),
    ...(etag && { "If-Match": `"${etag}"` }),
  };
  const response = await fetch(path, { method, body, headers }).catch(() => {
    const error = new Error("The server does not answer. Is it still running?");
    throw Object.assign(error, { isTemporary: true });
  });
  if (response.ok) return response;
  const { status } = response;
  if (status === 401) {
    if (token() === sent)
      await askForToken({ problem: sent && "That is not this server's token." });
    return request(method, path, body, etag);
  }
  const { detail, field } = await response.json().catch(() => ({}));
  const error = new Error(detail ?? `The server answered ${status}.`);
  throw Object.assign(error, { status, field, isTemporary: status >= 500 || status === 429 });
}

/** `etag` is the one that an alias must still have. */
export async function call(method, path, body, etag) {
  const response = await request(method, path, body instanceof Blob ? body : stringify(body), etag);
  return response.status === 204 ? null : parse(await response.text());
}

export const get = (path) => call("GET", path);

/** For `catch`: what is not found becomes null. */
export function nullIfMissing(error) {
  if (error.status !== 404) throw error;
  return null;
}

export const policyPath = (name) => `/policies/${encodeURIComponent(name)}`;
export const aliasPath = (name, alias) =>
  `${policyPath(name)}/aliases/${encodeURIComponent(alias)}`;
export const jobPath = (id) => `/render-jobs/${encodeURIComponent(id)}`;
export const recordingPath = (id) => `/recordings/${encodeURIComponent(id)}`;

const manifests = new Map();

/** Null if the version is gone or damaged. A version never changes, so it is fetched once. */
export async function manifestOf(name, version) {
  const path = policyPath(`${name}@${version}`);
  if (!manifests.has(path)) manifests.set(path, get(path));
  try {
    return (await manifests.get(path)).manifest;
  } catch (error) {
    manifests.delete(path);
    if (!error.status) throw error;
    return null;
  }
}

/** A job's settings, exactly as they must be sent to run it again. */
export async function verbatimSpec(id) {
  const response = await request("GET", `${jobPath(id)}?view=summary`);
  return parseVerbatim(await response.text()).spec;
}

export async function submitAndShow(spec, query) {
  const job = await call("POST", "/render-jobs", spec);
  location.hash = `#/jobs/${job.id}${query ? `?${new URLSearchParams(query)}` : ""}`;
}

/** An address for a tag or a link, which cannot send a token. With one, the file is fetched. */
export async function fileAddress(path, signal) {
  if (!token()) return path;
  const address = URL.createObjectURL(await (await request("GET", path)).blob());
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return address;
}

export async function download(path, name, signal) {
  h("a", { href: await fileAddress(path, signal), download: name }).click();
}
