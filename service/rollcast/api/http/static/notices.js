// Running what the user asks for, and telling how it went where they can see it.

import { button, fill, h } from "./dom.js";
import { plainWords } from "./labels.js";
import { askForToken } from "./token.js";

const RETRY_MILLISECONDS = 2000;
const [ofAction, ofPolling] = [h("div"), h("div")];
fill(document.querySelector("#notices"), ofPolling, ofAction);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function clearNotices() {
  fill(ofAction);
  fill(ofPolling);
}

export function notify(content, role = "status") {
  const dismiss = button("Dismiss", () => fill(ofAction));
  fill(ofAction, h("div", { class: `notice ${role}` }, h("p", { role }, content), dismiss));
}

/** An error's words. If the token lacks a right, `retry` runs once another has been given. */
export function errorContent(error, retry) {
  const change = async () => (await askForToken({ canCancel: true })) && retry();
  return [
    plainWords(error.message),
    error.status === 403 && [" ", button("Use another token", change)],
  ];
}

/** An event handler that runs once at a time. It shows a failure in `box`, or else as a notice. */
export function action(work, box) {
  let isRunning = false;
  const run = async (event) => {
    event?.preventDefault();
    const isSecondClick = event?.detail > 1;
    if (isRunning || isSecondClick) return;
    isRunning = true;
    const control = event?.submitter ?? event?.currentTarget;
    control?.classList?.add("busy");
    fill(box ?? ofAction);
    try {
      await work();
    } catch (error) {
      const content = errorContent(error, run);
      if (box?.isConnected) fill(box, content).scrollIntoView({ block: "nearest" });
      else notify(content, "alert");
    } finally {
      isRunning = false;
      control?.classList?.remove("busy");
    }
  };
  return run;
}

/** Runs `look` after each delay that it returns, until it returns none or `signal` is aborted. */
export async function poll(signal, delay, look) {
  let failure = null;
  while (delay !== undefined) {
    await sleep(delay);
    if (signal.aborted) return;
    try {
      delay = await look();
      if (failure) fill(ofPolling);
      failure = null;
    } catch (error) {
      delay = RETRY_MILLISECONDS;
      if (signal.aborted || failure === error.message) continue;
      failure = error.message;
      const words = h(
        "p",
        { role: "alert" },
        errorContent(error, () => {}),
        " Trying again…",
      );
      fill(ofPolling, h("div", { class: "notice alert" }, words));
    }
  }
}

/** Has the browser ask before this tab is closed or reloaded while `promise` is pending. */
export function guardTab(promise) {
  const warn = (event) => event.preventDefault();
  addEventListener("beforeunload", warn);
  return promise.finally(() => removeEventListener("beforeunload", warn));
}
