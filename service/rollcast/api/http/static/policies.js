// Every policy, and a place to drop more.

import { call, get, policyPath } from "./api.js";
import { alertBox, empty, fill, h, heading, link, reporting } from "./dom.js";

export function describeSpace(space) {
  if (space.spaces) {
    const parts = Object.entries(space.spaces).map(
      ([key, part]) => `${key}: ${describeSpace(part)}`,
    );
    return parts.join("; ");
  }
  if (space.type === "discrete") return `one of ${space.n}`;
  if (space.nvec) return `one each of ${space.nvec.join(", ")}`;
  return space.shape ? `${space.shape.join(" × ") || 1} ${space.dtype ?? "flags"}` : space.type;
}

function card({ name, version, manifest, error }) {
  if (error)
    return h("li", { class: "card" }, h("h2", {}, name), h("p", { class: "error" }, error));
  const { environment, provenance } = manifest;
  return h(
    "li",
    { class: "card" },
    h("a", { href: `#/policies/${name}` }, h("h2", {}, name)),
    h("p", {}, environment.id ?? "No environment"),
    h(
      "p",
      { class: "muted" },
      `${provenance.framework} ${provenance.algorithm} · `,
      h("code", {}, version),
    ),
    manifest.kind === "policy" && link(`#/new?policy=${name}`, "Render"),
  );
}

export async function policiesView() {
  const [list, errors, news] = [h("div"), alertBox(), h("p", { role: "status" })];

  const refresh = async () => {
    const { policies } = await get("/policies");
    const describe = ({ name }) =>
      get(policyPath(name)).catch(({ message }) => ({ name, error: message }));
    const details = await Promise.all(policies.map(describe));
    const advice = empty(
      "No policy yet. Make a file from your checkpoint, and drop it above:",
      h("code", {}, "rollcast export CHECKPOINT -o mine.onnx"),
    );
    fill(list, details.length ? h("ul", { class: "grid" }, details.map(card)) : advice);
  };

  const upload = async (files) => {
    for (const file of [...files]) {
      const name = file.name.replace(/\.[^.]*$/, "");
      fill(news, `Checking ${file.name}…`);
      const policy = await call("PUT", policyPath(name), file).finally(() => fill(news));
      fill(news, `${policy.name} is live, as version ${policy.version}.`);
      await refresh();
    }
  };

  const onchange = reporting(errors, ({ target }) =>
    upload(target.files).finally(() => (target.value = "")),
  );
  const zone = h(
    "label",
    { class: "drop" },
    "Drop policy files here, or choose them",
    h("input", { type: "file", accept: ".onnx", multiple: true, onchange }),
  );
  const hover = (isOver) => (event) => {
    event.preventDefault();
    zone.classList.toggle("over", isOver);
  };
  const view = h(
    "div",
    { ondragover: hover(true), ondragleave: hover(false), ondrop: hover(false) },
    heading("Policies"),
    zone,
    news,
    errors,
    list,
  );
  view.addEventListener(
    "drop",
    reporting(errors, (event) => upload(event.dataTransfer.files)),
  );
  await refresh();
  return view;
}
