// Uploading policy files. Each file's result stays above every view until it is dismissed.

import { call, policyPath } from "./api.js";
import { alertBox, button, code, field, fill, h, link, row, warningBox } from "./dom.js";
import { plainWords } from "./labels.js";
import { errorContent, guardTab } from "./notices.js";

const NAME = /^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/;
const FOLDER_ADVICE =
  "This is a folder, or a file that cannot be read. Drop the .onnx files themselves. To make one from a run's folder, use `rollcast export FOLDER -o mine.onnx`.";
const list = document.querySelector("#uploads");
let queue = Promise.resolve();

/** Sends the event `uploaded` after each upload that succeeds. */
export const uploads = new EventTarget();

export const stemOf = (file) => file.name.replace(/\.[^.]*$/, "");

const validName = (text) =>
  text
    .replace(/[^A-Za-z0-9._-]+/g, "-")
    .replace(/^[._-]+|-+$/g, "")
    .slice(0, 64);

const isReadable = (file) =>
  file
    .slice(0, 1)
    .arrayBuffer()
    .then(
      () => true,
      () => false,
    );

/** One file's line in the list, from waiting to its result. */
class Upload {
  constructor(file, target) {
    Object.assign(this, { file, target, element: h("li", { class: "card" }) });
    list.append(this.element);
  }

  show(content, buttons, closing = "Dismiss") {
    const close = closing && button(closing, () => this.element.remove());
    fill(this.element, h("strong", {}, this.file.name), h("div", {}, content), row(buttons, close));
  }

  /** Files go one at a time, so that those of one name arrive in order. */
  start(changes) {
    Object.assign(this.target, changes);
    if (!NAME.test(this.target.name)) return this.askForName();
    this.show("Waiting…", null, null);
    queue = guardTab(queue.then(() => this.send()).catch((error) => this.fail(error)));
  }

  async send() {
    const { name, alias, etag, checkSpaces } = this.target;
    this.show("Uploading and checking…", null, null);
    const query = new URLSearchParams({ alias, check_spaces: checkSpaces });
    const { version, warnings = [] } = await call(
      "PUT",
      `${policyPath(name)}?${query}`,
      this.file,
      etag,
    );
    const state = alias === "latest" ? " is live" : ` has the alias ${alias}`;
    const result = h(
      "p",
      {},
      link(`#/policies/${name}`, name, null),
      state,
      ", as version ",
      code(version),
      ".",
    );
    this.show([result, warnings.map((warning) => warningBox(plainWords(warning)))]);
    uploads.dispatchEvent(new Event("uploaded"));
  }

  fail(error) {
    const retry = () => this.start();
    if (error.status === 409 && error.message.startsWith("The spaces of")) {
      const question = warningBox(
        plainWords(error.message),
        ` It is stored, but ${this.target.alias} has not moved.`,
      );
      this.show(
        question,
        button("Make it live anyway", () => this.start({ checkSpaces: false })),
        "Keep the live version",
      );
    } else {
      this.show(
        alertBox(errorContent(error, retry)),
        error.isTemporary && button("Try again", retry),
      );
    }
  }

  askForName() {
    const input = h("input", { value: validName(this.target.name), required: true });
    const onsubmit = (event) => {
      event.preventDefault();
      this.start({ name: input.value.trim() });
    };
    this.show([
      alertBox(
        `“${this.target.name}” cannot be a policy's name. Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a digit.`,
      ),
      h(
        "form",
        { class: "row", onsubmit },
        field("Upload it as", input),
        h("button", { class: "primary" }, "Upload"),
      ),
    ]);
  }
}

async function upload({ file, isFolder }, target) {
  const line = new Upload(file, { alias: "latest", checkSpaces: true, ...target });
  if (isFolder || !(await isReadable(file))) line.show(alertBox(plainWords(FOLDER_ADVICE)));
  else line.start();
}

/**
 * A place to drop or choose files.
 * `targetOf(file, index)` gives the `name`, and perhaps an `alias`, its `etag` and `checkSpaces`.
 */
export function dropZone(words, controls, targetOf, signal) {
  const take = (entries) => {
    entries.forEach((entry, n) => upload(entry, targetOf(entry.file, n)));
    list.lastElementChild?.scrollIntoView({ block: "center" });
  };
  const onchange = ({ target }) => {
    take([...target.files].map((file) => ({ file })));
    target.value = "";
  };
  const chooser = field(
    words,
    h("input", { type: "file", accept: ".onnx", multiple: true, onchange }),
  );
  const zone = h("div", { class: "drop" }, controls, chooser);

  // The whole window takes a drop, or a near miss would make the browser open the file.
  const listen = (type, isOver, then) => {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("over", isOver);
      then?.(event.dataTransfer);
    };
    addEventListener(type, listener, { signal });
  };
  const entryOf = (item) => ({
    file: item.getAsFile(),
    isFolder: item.webkitGetAsEntry()?.isDirectory,
  });
  listen("dragover", true);
  listen("dragleave", false);
  listen("drop", false, ({ items }) =>
    take([...items].filter((item) => item.kind === "file").map(entryOf)),
  );
  return zone;
}
