// The token: keeping it for this tab, and asking for it.

import { alertBox, field, h } from "./dom.js";

const KEY = "rollcast-token";
const signOut = document.querySelector("#sign-out");
let asking = null;

export const token = () => sessionStorage.getItem(KEY);

signOut.hidden = !token();
signOut.onclick = () => {
  sessionStorage.removeItem(KEY);
  location.reload();
};

/** Resolves to whether a token was given. Calls that overlap share one dialog. */
export function askForToken({ problem, canCancel = false }) {
  return (asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "[ -~]+" });
    const onclose = () => {
      const isGiven = dialog.returnValue === "given";
      if (!isGiven && !canCancel) return dialog.showModal();
      if (isGiven) sessionStorage.setItem(KEY, input.value.trim());
      signOut.hidden = !token();
      dialog.remove();
      asking = null;
      resolve(isGiven);
    };
    const form = h(
      "form",
      { method: "dialog" },
      h("h2", {}, "This server needs its token"),
      field("Token", input),
      h("p", { class: "muted" }, "It is kept until you sign out or close this tab."),
      alertBox(problem),
      h(
        "div",
        { class: "row" },
        h("button", { class: "primary", value: "given" }, "Sign in"),
        canCancel && h("button", { formnovalidate: true }, "Cancel"),
      ),
    );
    const dialog = h("dialog", { "aria-label": "Sign in", onclose }, form);
    document.body.append(dialog);
    dialog.showModal();
  }));
}
