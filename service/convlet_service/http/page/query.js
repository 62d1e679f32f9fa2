// A result that belongs to the inputs it was asked for. When they change, it is dropped and its
// request is aborted, so nothing stale can be shown and nothing is asked for twice.

import { same } from "./dom.js";

const LONGEST_WAIT = 16; // ticks

export class Query {
  value = null;
  error = null;
  #onSettled;
  #inputs;
  #controller;
  #due = false;
  #failures = 0;
  #ticksToRetry = 0; // 0 if no retry is planned

  constructor(onSettled) {
    this.#onSettled = onSettled;
  }

  // Calls `load(abortSignal)` if the inputs have changed. While `load` is falsy, the query waits.
  follow(inputs, load) {
    if (!same(this.#inputs, inputs)) {
      this.#controller?.abort();
      this.#inputs = inputs;
      this.value = this.error = null;
      this.#failures = this.#ticksToRetry = 0;
      this.#due = true;
    }
    if (this.#due && load) this.#run(load);
  }

  // Has the next `follow` load again. The value stays until then.
  refresh() {
    this.#due = true;
  }

  // Counts down to the next retry. Each failure doubles the wait.
  tick() {
    if (this.#ticksToRetry && --this.#ticksToRetry === 0) this.refresh();
  }

  // The failure as a message, which also says if there will be a retry.
  get problem() {
    if (!this.error) return "";
    return this.#willRetry ? `${this.error.message} The page will try again.` : this.error.message;
  }

  get #willRetry() {
    return this.#failures <= (this.error.retries ?? 0);
  }

  async #run(load) {
    this.#controller?.abort();
    const { signal } = (this.#controller = new AbortController());
    this.#due = false;
    this.#ticksToRetry = 0;
    try {
      const value = await load(signal);
      if (signal.aborted) return;
      [this.value, this.error, this.#failures] = [value, null, 0];
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
      const wait = Math.min(2 ** this.#failures++, LONGEST_WAIT);
      if (this.#willRetry) this.#ticksToRetry = wait;
    }
    this.#onSettled();
  }
}
