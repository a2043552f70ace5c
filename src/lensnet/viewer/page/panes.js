// The two pictures on the stage. Each is drawn anew when what it should show changes.
import { $, send, sleep } from "./common.js";

const tab = crypto.randomUUID();

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const whole = (rest + part.value).split("\n");
    rest = whole.pop();
    yield* whole.filter(Boolean).map((line) => JSON.parse(line));
  }
}

export class Pane {
  #wanted = null; // { key, view, moving }
  #running = null;
  #answered = false;
  error = "";
  last = null; // the latest update

  constructor(name, changed) {
    Object.assign(this, { name, changed });
  }

  // A request is cancelled by the next, but only once it has shown something: else a moving slider would show nothing.
  // New frames of a `moving` capture cancel nothing: each solve ends, and the next takes the newest frame.
  show(wanted) {
    if (wanted?.key === this.#wanted?.key) return;
    this.#wanted = wanted;
    if (!wanted) this.#clear();
    if (!this.#running) this.#run();
    else if (this.#answered || !wanted) this.#running.abort();
  }

  #clear(error = "") {
    $(this.name).removeAttribute("src");
    Object.assign(this, { error, last: null });
  }

  async #run() {
    for (let wanted; this.#wanted && wanted !== this.#wanted; ) {
      wanted = this.#wanted;
      const { signal } = (this.#running = new AbortController());
      this.#answered = false;
      if (this.last) this.last = { ...this.last, final: false, done: 0 };
      let after = null;
      do {
        if (after && document.hidden) await sleep(300);
        else after = await this.#solve(wanted, after, signal);
      } while (wanted.moving && wanted === this.#wanted);
    }
    this.#running = null;
  }

  // Returns the version of the capture that was solved.
  async #solve(wanted, after, signal) {
    try {
      for await (const update of lines(await send("picture", { view: wanted.view, pane: `${tab} ${this.name}`, after }, { signal }))) {
        if (!this.#wanted) break;
        after = update.version ?? after;
        if (update.error) {
          if (wanted.moving && this.#answered) this.error = update.error; // the last picture stays
          else this.#clear(update.error);
        } else {
          $(this.name).src = update.image;
          Object.assign(this, { error: "", last: update });
        }
        this.#answered = true;
        this.changed();
        if (wanted !== this.#wanted) this.#running.abort();
        if (update.error && wanted.moving) await sleep(300);
      }
    } catch (error) {
      if (signal.aborted) return after;
      this.#wanted = null; // the server is out of reach; the next poll that succeeds asks again
      if (error.constructor === Error) this.#clear(error.message);
      this.changed();
    }
    return after;
  }
}
