// The dialog of a long job: finishing, or an audit. The job runs on while the dialog is closed.

import { post } from "./api.js";
import { $, element, plural, render, toast } from "./dom.js";

const TITLES = {
  finish: { running: "Training and mapping", done: "Your map is ready", failed: "It couldn't be finished" },
  audit: { running: "Auditing the labels", done: "The audit is done", failed: "The audit couldn't be done" },
};

const paragraph = (text, className = "") => element("p", { className }, text);
const commands = (heading, lines) => element("div", {}, paragraph(heading, "note"), element("pre", {}, lines.join("\n")));
const button = (text, onclick, className = "") => element("button", { onclick, className }, text);

const isResultOf = (job, labels) => job?.name === "finish" && job.state === "done" && job.labels === labels;

export class Jobs {
  #job = null;
  #asking = false;

  constructor({ onChange, onShowMap, onSuspect }) {
    Object.assign(this, { onChange, onShowMap, onSuspect });
  }

  /** Follow the server's job. One that ends while this page watches opens its result. */
  show(job, labels) {
    const hasEnded = this.#job?.state === "running" && job?.state !== "running";
    this.#job = job;
    $("#finish").textContent = job?.state === "running" ? `${TITLES[job.name].running}…` : isResultOf(job, labels) ? "See the result" : "Finish: train and map";
    if (hasEnded && job.state === "cancelled") {
      $("#job").close();
      toast("Cancelled. Your labels are as they were.");
    } else if (hasEnded) {
      this.#open();
    } else if ($("#job").open && !this.#asking) {
      this.#draw();
    }
  }

  finish(state) {
    const job = this.#job;
    if (job?.state === "running" || isResultOf(job, state.labels)) return this.#open();
    if (state.accepted) return this.#start("finish");
    this.#ask(
      "Finish without an accepted square?",
      "Clicks and strokes don't tell the model how common each class is, so its map may show far too much or too little. A few accepted squares mend that, and give honest scores.",
      "Finish anyway",
      "finish",
    );
  }

  audit() {
    if (this.#job?.state === "running") return this.#open();
    this.#ask(
      "Look for mistaken labels?",
      "An audit trains on part of your labels at a time, and lists those that disagree with the rest. It takes a minute or more, and you can label on meanwhile.",
      "Start the audit",
      "audit",
    );
  }

  #ask(title, text, confirmation, name) {
    this.#asking = true;
    $("#job h2").textContent = title;
    render($("#job .content"), text, () => [paragraph(text)]);
    render($("#job footer"), confirmation, () => [this.#close("Keep labelling"), button(confirmation, () => this.#start(name), "primary")]);
    $("#job").showModal();
  }

  async #start(name) {
    try {
      this.#job = await post("job", { name });
      this.#open();
      this.onChange();
    } catch (error) {
      $("#job").close();
      toast(error.message, 8);
    }
  }

  #open() {
    this.#asking = false;
    this.#draw();
    $("#job").showModal();
  }

  #close(text, then = () => {}, className = "") {
    return button(text, () => ($("#job").close(), then()), className);
  }

  #draw() {
    const job = this.#job;
    if (!job || job.state === "cancelled") return $("#job").close();
    $("#job h2").textContent = TITLES[job.name][job.state];
    render($("#job .content"), job, { running: progressOf, done: resultOf, failed: failureOf }[job.state]);
    render($("#job footer"), [job.name, job.state, job.result.has_suspects], () => {
      if (job.state === "running") {
        return [this.#close("Keep labelling"), button("Cancel", () => post("job/cancel").then(this.onChange))];
      }
      const isCleanAudit = job.name === "audit" && !job.result.has_suspects;
      if (job.state === "failed" || isCleanAudit) return [this.#close("Close", undefined, "primary")];
      const [text, then] = job.name === "finish" ? ["Show the map", this.onShowMap] : ["Go to the first suspect", this.onSuspect];
      return [this.#close("Close"), this.#close(text, then, "primary")];
    });
  }
}

function progressOf(job) {
  const bar = element("progress", job.share === null ? {} : { value: job.share });
  return [
    paragraph(`Step ${job.step + 1} of ${job.commands.length}: ${job.activity}`),
    bar,
    paragraph(`${plural(job.seconds, "second")} so far`, "note"),
    commands("It is running:", job.commands),
  ];
}

function failureOf(job) {
  return [paragraph(job.error, "error"), commands("It was running:", [job.commands[job.step]])];
}

function resultOf({ result, commands: lines, report, warnings }) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return [
    result.rows.length ? element("table", {}, row("th", result.columns), ...result.rows.map((cells) => row("td", cells))) : "",
    ...result.notes.map((note) => paragraph(note, result.rows.length ? "note" : "")),
    commands("To repeat this:", lines),
    ...[...result.findings, ...warnings].map((finding) => paragraph(finding, "finding")),
    result.next.length ? commands("What you might run next:", result.next) : "",
    element("details", {}, element("summary", {}, "The full report"), element("pre", { className: "report" }, report)),
  ];
}
