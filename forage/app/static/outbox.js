// Edits on their way to the disk, in order. Each stays in the browser's storage until the server has saved it,
// so one that meets a crash, a full disk or a closed tab is sent later. The server ignores repeats.

import { coalesced, post, sleep } from "./api.js";
import { $, plural, setStatus, toast } from "./dom.js";

const RETRY_MS = 1000;

/** A notebook's frame may be denied storage. Its edits then wait only as long as the page is open. */
function openStorage() {
  try {
    return localStorage;
  } catch {
    return {};
  }
}
export const storage = openStorage();

export class Outbox {
  waiting = [];
  /** Why the first of them can't be saved. */
  failure = null;
  #offline = null;
  #unsent = null;
  #time = 0;

  /** `folderId` keeps projects apart, and `noun` is "edit" or "answer". `onDone(edit, reply)` gets no reply if it was dropped. */
  constructor(folderId, noun, onDone) {
    Object.assign(this, { prefix: `forage:${folderId}:`, noun, onDone });
    const left = Object.keys(storage).filter((name) => name.startsWith(this.prefix));
    this.waiting = left.sort().map((name) => JSON.parse(storage[name]));
    if (left.length) toast(`Saving ${plural(left.length, noun)} left from last time.`);
    $("#alarm button").onclick = () => this.waiting.forEach((edit) => this.#settle(edit));
    addEventListener("beforeunload", (event) => this.failure && event.preventDefault());
    this.#show();
    this.#send();
  }

  add(fields) {
    this.#time = Math.max(Date.now(), this.#time + 1);
    const edit = { id: `${this.#time}-${Math.random().toString(36).slice(2)}`, ...fields };
    this.waiting.push(edit);
    this.#send();
    this.#show();
    storage[this.prefix + edit.id] = JSON.stringify(edit);
    return edit;
  }

  /** Say that something on the screen is not yet an edit, or with null that nothing is. */
  set unsent(message) {
    this.#unsent = message;
    this.#show();
  }

  /** Say that the server can't be reached, or with null that it can. */
  set offline(message) {
    this.#offline = message;
    this.#show();
  }

  #send = coalesced(async () => {
    while (this.waiting.length) {
      const [edit] = this.waiting;
      try {
        this.#settle(edit, await post(`${this.noun}s`, edit));
      } catch (error) {
        if (error.refused) {
          toast(error.message, 8);
          this.#settle(edit);
        } else if (this.waiting.includes(edit)) {
          this.failure = error.message;
          this.#show();
          await sleep(RETRY_MS);
        }
      }
    }
  });

  #settle(edit, reply) {
    this.waiting = this.waiting.filter((other) => other !== edit);
    delete storage[this.prefix + edit.id];
    this.failure = null;
    this.#show();
    this.onDone(edit, reply);
  }

  #show() {
    const lot = plural(this.waiting.length, this.noun);
    $("#alarm").hidden = !(this.failure || this.#offline);
    $("#alarm b").textContent = this.failure ? `Not saved: ${lot}` : "No connection";
    $("#alarm span").textContent = this.failure ? `${this.failure}\nYour work is kept in this browser, and is saved as soon as it can be.` : this.#offline;
    $("#alarm button").textContent = `Discard ${lot} for good`;
    if (!this.failure) $("#alarm details").open = false;
    $("#alarm details").hidden = !this.failure;
    if (this.failure) setStatus("#save-status", "bad", "Not saved");
    else if (this.waiting.length) setStatus("#save-status", "busy", "Saving");
    else if (this.#unsent) setStatus("#save-status", "bad", this.#unsent);
    else setStatus("#save-status", "good", "Saved");
  }
}
