// Every policy, and a place to drop more.

import { get, manifestOf } from "./api.js";
import { code, empty, field, fill, h, heading, link, muted, warningBox } from "./dom.js";
import { plainWords } from "./labels.js";
import { action, poll } from "./notices.js";
import { dropZone, stemOf, uploads } from "./uploads.js";

const POLL_MILLISECONDS = 3000;

async function card({ name, version, error }) {
  const title = h("a", { href: `#/policies/${name}` }, h("h2", {}, name));
  const manifest = version && (await manifestOf(name, version));
  if (!manifest) {
    return h(
      "li",
      { class: "card" },
      title,
      warningBox(plainWords(error ?? `Version ${version} cannot be read.`)),
    );
  }
  const { environment, provenance } = manifest;
  return h(
    "li",
    { class: "card" },
    title,
    h("p", {}, environment.id ?? "No environment"),
    muted(`${provenance.framework} ${provenance.algorithm} · `, code(version)),
    manifest.kind === "policy" && link(`#/new?policy=${name}`, "Render"),
  );
}

export async function policiesView({ signal }) {
  const list = h("div");
  const advice = empty(
    "No policy yet. Make a file from your checkpoint, and drop it above:",
    code("rollcast export CHECKPOINT -o mine.onnx"),
  );
  let shown;
  const refresh = async () => {
    const { policies } = await get("/policies");
    if (JSON.stringify(policies) !== shown) {
      const cards = await Promise.all(policies.map(card));
      fill(list, cards.length ? h("ul", { class: "grid" }, cards) : advice);
      shown = JSON.stringify(policies);
    }
    return POLL_MILLISECONDS;
  };
  poll(signal, await refresh(), refresh);
  uploads.addEventListener("uploaded", action(refresh), { signal });

  const name = h("input", { placeholder: "the file's name" });
  const targetOf = (file) => {
    const typed = name.value.trim();
    name.value = ""; // Or the next file would replace this one.
    return { name: typed || stemOf(file) };
  };
  const zone = dropZone(
    "Drop policy files here, or choose them",
    field("Name of the next file", name),
    targetOf,
    signal,
  );
  return [heading("Policies"), zone, list];
}
