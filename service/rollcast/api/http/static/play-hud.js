// The figures around the game, and what it says when the server refuses it.

const INTERVAL = 500; // Milliseconds over which figures are averaged.
const STATUS = { connecting: "Connecting", connected: "Connected", reconnecting: "Reconnecting" };
const NO_POLICY = [
  "This server has no chase policy",
  "The game needs it to steer its characters. Start the server with “rollcast demo”, " +
    "or upload a policy named chase, and the game begins.",
];

const byId = (id) => document.getElementById(id);
const [signIn, failure] = [byId("sign-in"), byId("failure")];
const emptyTotals = (since) => ({ since, answers: 0, late: 0, roundTrips: [] });

function write(id, text) {
  // Screen readers announce a status whenever it is written.
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

export class Hud {
  #totals = emptyTotals(0);
  #lateBefore = 0;

  constructor(onToken) {
    signIn.onsubmit = (event) => {
      event.preventDefault();
      const token = signIn.querySelector("input").value.trim();
      signIn.reset();
      document.activeElement.blur();
      signIn.hidden = true;
      onToken(token);
    };
  }

  showError({ code, message }, hadToken) {
    const needsToken = code === "UNAUTHENTICATED" || (code === "PERMISSION_DENIED" && hadToken);
    [signIn.hidden, failure.hidden] = [!needsToken, needsToken];
    if (needsToken) {
      write("token-problem", hadToken ? message : "");
      signIn.querySelector("input").focus();
      return;
    }
    const [title, detail] = code === "NOT_FOUND" ? NO_POLICY : ["The game gets no actions", message];
    failure.querySelector("h1").textContent = title;
    failure.querySelector("p").textContent = detail;
  }

  /** Call it after each poll. */
  count(crowd, answers) {
    this.#totals.late += Math.max(0, crowd.late - this.#lateBefore);
    this.#lateBefore = crowd.late;
    if (!answers) return;
    this.#totals.answers += answers;
    this.#totals.roundTrips.push(crowd.roundTrip);
    signIn.hidden = failure.hidden = true;
  }

  show(now, crowd, { score, best, player }) {
    const isRefused = !signIn.hidden || !failure.hidden;
    write("status", isRefused ? "Not playing" : STATUS[crowd.status]);
    byId("status").className = isRefused ? "refused" : crowd.status;
    write("score", score.toLocaleString("en"));
    write("best", best.toLocaleString("en"));
    byId("shield").value = player.shield;

    const { since, answers, late, roundTrips } = this.#totals;
    if (now - since < INTERVAL) return;
    const perSecond = (count) => Math.round((1000 * count) / (now - since)).toLocaleString("en");
    const median = roundTrips.sort((a, b) => a - b)[roundTrips.length >> 1];
    write("round-trip", roundTrips.length ? `${median.toFixed(1)} ms` : "–");
    write("agents", String(crowd?.size ?? 0));
    write("decisions", perSecond(answers));
    write("late", perSecond(late));
    this.#totals = emptyTotals(now);
  }
}
