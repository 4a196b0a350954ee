// The server's routes, with the token if it asked for one.

const TOKEN = "rollcast-token";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token.trim());

async function request(method, path, body) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { method, body, headers }).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const error = new Error(problem.detail ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status, field: problem.field });
}

export async function call(method, path, body) {
  const response = await request(method, path, body instanceof Blob ? body : JSON.stringify(body));
  return response.status === 204 ? null : response.json();
}

export const get = (path) => call("GET", path);

export const policyPath = (name) => `/policies/${encodeURIComponent(name)}`;
export const jobPath = (id) => `/render-jobs/${encodeURIComponent(id)}`;

export async function submitAndShow(spec) {
  const job = await call("POST", "/render-jobs", spec);
  location.hash = `#/jobs/${job.id}`;
}

/** An address for a tag or a link, which cannot send a token. With one, the file is fetched. */
export async function fileAddress(path, signal) {
  if (!hasToken()) return path;
  const address = URL.createObjectURL(await (await request("GET", path)).blob());
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return address;
}
