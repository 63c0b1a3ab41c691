// Follows one run until it ends: through its events, its waits and any loss of the connection.

import { get, runEvents } from "./api.js";
import { sleep } from "./dom.js";

const RETRY_MILLISECONDS = 1500;
const WAITING_MILLISECONDS = 2000;

export class RunFollower {
  #runId;
  #signal;
  #listener;
  #isFollowing = false;
  #hasMoved = false;
  #wake = () => {};

  /** `listener` has `onEvent(name, data)`, `onResult(result)` and `onTrouble(error, isFinal)`. */
  constructor(runId, signal, listener) {
    this.#runId = runId;
    this.#signal = signal;
    this.#listener = listener;
  }

  /** Begin to follow, or look again at once because the run has been continued or cancelled. */
  async follow() {
    this.#hasMoved = true;
    this.#wake();
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    let result = null;
    while (!this.#signal.aborted && (this.#hasMoved || !result || result.status === "waiting")) {
      try {
        result = await (this.#hasMoved || !result ? this.#stream() : this.#poll(result));
      } catch (error) {
        const isFinal = error.status >= 400 && error.status < 500 && error.status !== 429;
        if (!this.#signal.aborted) this.#listener.onTrouble(error, isFinal);
        if (isFinal) break;
        result = null;
        await sleep(RETRY_MILLISECONDS);
      }
    }
    this.#isFollowing = false;
  }

  async #stream() {
    this.#hasMoved = false;
    for await (const [name, data] of runEvents(this.#runId, this.#signal)) {
      if (name === "RunFinished") {
        this.#listener.onResult(data.result);
        return data.result;
      }
      this.#listener.onEvent(name, data);
    }
    throw new Error("the events ended before the run did");
  }

  /** Wait, since someone else or a time limit may continue the run. Returns null if one has. */
  async #poll(before) {
    await Promise.race([sleep(WAITING_MILLISECONDS), new Promise((resolve) => (this.#wake = resolve))]);
    if (this.#hasMoved || document.hidden) return before;
    const { status, questions } = await get(`runs/${this.#runId}`);
    return status === "waiting" && JSON.stringify(questions) === JSON.stringify(before.questions) ? before : null;
  }
}
