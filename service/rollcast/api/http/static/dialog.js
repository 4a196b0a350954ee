// A form in a modal dialog.

import { alertBox, button, h, row } from "./dom.js";
import { action } from "./notices.js";

/** `submit` gets the form's values, and a signal for its closing. It closes once that succeeds. */
export function openDialog(title, content, verb, submit) {
  const [errors, closed] = [alertBox(), new AbortController()];
  const opener = document.activeElement.ariaLabel;
  const close = () => dialog.close();
  const onsubmit = action(async () => {
    await submit(Object.fromEntries(new FormData(form)), closed.signal);
    close();
  }, errors);
  const buttons = row(h("button", { class: "primary" }, verb), button("Cancel", close));
  const form = h("form", { onsubmit }, h("h2", {}, title), content, errors, buttons);
  const onclose = () => {
    closed.abort();
    dialog.remove();
    // The button that opened it may have been drawn again.
    if (opener) document.querySelector(`[aria-label="${CSS.escape(opener)}"]`)?.focus();
  };
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  addEventListener("hashchange", close, { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal();
}
