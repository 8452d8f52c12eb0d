// A sample's checks, one at a time. A point takes one key; a square takes a click on each bloom.

import { get } from "./api.js";
import { $, css, element, key, keyOf, plural, render, swatch, toast } from "./dom.js";
import { Outbox, storage } from "./outbox.js";

const PRELOADED = 4;
const EXAMPLES_SHOWN = 4;
const SAME_MARK_PX = 8;

const sample = await get("sample");
const { checks } = sample;
let examples = {};
let index = 0;
let species = sample.counted[0];
/** The bounds of the square in its picture. */
let frame = null;

// The sheet keeps only a square's counts, so its dots are kept in the browser.
const dotsKey = (check) => `forage-dots:${sample.id}:${check.name}:${check.window}`;
const dotsOf = (check) => JSON.parse((check && storage[dotsKey(check)]) ?? "null");

const outbox = new Outbox(sample.id, "answer", (sent, reply) => {
  if (!reply) checkNamed(sent.name).answer = null;
  queueMicrotask(showPanel);
});
const checkNamed = (name) => checks.find((check) => check.name === name) ?? {};
for (const { name, answer } of outbox.waiting) checkNamed(name).answer = answer;

const map = L.map("map", {
  crs: L.CRS.Simple,
  minZoom: -5,
  maxZoom: 4,
  zoomSnap: 0,
  attributionControl: false,
  doubleClickZoom: false,
  keyboard: false,
}).setView([0, 0], 0);
const photo = L.layerGroup().addTo(map);
const dots = L.layerGroup().addTo(map);

const pictures = new Map();
// The browser keeps pictures by address. Adding to a sample moves its checks, and drawing it anew reuses their names.
const addressOf = (check) => `checks/${check.name}?${check.window}`;

function pictureOf(position) {
  if (!pictures.has(position)) pictures.set(position, Object.assign(new Image(), { src: addressOf(checks[position]) }));
  return pictures.get(position);
}

/** Show a check, or past the last one the closing screen. */
async function goTo(position) {
  index = Math.max(0, Math.min(position, checks.length));
  delete document.body.dataset.shown;
  photo.clearLayers();
  showPanel();
  if (index === checks.length) return;
  const shown = index;
  const picture = pictureOf(shown);
  try {
    await picture.decode();
  } catch {
    pictures.delete(shown);
    return toast(`The picture of ${checks[shown].name} can't be shown. Is forage still running?`, 8);
  }
  if (shown !== index) return;
  const bounds = L.latLngBounds([0, 0], [picture.naturalHeight, picture.naturalWidth]);
  L.imageOverlay(picture, bounds).addTo(photo);
  const zoom = picture.naturalWidth / (sample.square_px + 2 * sample.margin_px);
  const [margin, width, height] = [sample.margin_px, ...checks[index].window.slice(2)].map((length) => length * zoom);
  const top = picture.naturalHeight - margin;
  frame = L.latLngBounds([top, margin], [top - height, margin + width]);
  map.fitBounds(bounds, { animate: false, padding: [10, 10] });
  document.body.dataset.shown = checks[index].name;
  for (const far of [...pictures.keys()].filter((other) => Math.abs(other - index) > PRELOADED)) pictures.delete(far);
  for (let next = index + 1; next < Math.min(index + 1 + PRELOADED, checks.length); next++) pictureOf(next);
}

function firstOpen(from = 0) {
  const found = checks.findIndex((check, position) => position >= from && check.answer === null);
  return found >= 0 ? found : from > 0 ? firstOpen() : checks.length;
}

function answer(value) {
  const check = checks[index];
  if (document.body.dataset.shown !== check?.name) return; // Nobody has seen it yet.
  check.answer = value;
  outbox.add({ name: check.name, answer: value });
  $("#previous").textContent = `${check.name}: ${inWords(value)}`;
  goTo(value === null ? index : firstOpen(index));
}

function inWords(value) {
  if (value === null) return "cleared";
  return typeof value === "string" ? value : Object.entries(value).map(([name, count]) => `${count} ${name}`).join(", ");
}

/** A square's counts: its clicks, or without any, what the sheet has. */
function countsOf(check) {
  const marks = dotsOf(check);
  const count = (name) => (marks ? marks.filter((mark) => mark.species === name).length : (check.answer?.[name] ?? 0));
  return Object.fromEntries(sample.counted.map((name) => [name, count(name)]));
}

function setDots(check, marks) {
  storage[dotsKey(check)] = JSON.stringify(marks);
  showPanel();
}

function onClick({ latlng, containerPoint, type }) {
  const check = checks[index];
  if (!check?.is_square || document.body.dataset.shown !== check.name) return;
  if (type === "click" && !frame.contains(latlng)) return toast("That is outside the frame, so it doesn't count.", 3);
  if (!dotsOf(check) && Object.values(countsOf(check)).some(Boolean)) {
    setDots(check, []);
    return toast(`The sheet has ${inWords(check.answer)}, but not where. To change that, click every bloom afresh, and press Enter.`, 10);
  }
  const others = (dotsOf(check) ?? []).filter((mark) => map.latLngToContainerPoint(mark.latlng).distanceTo(containerPoint) > SAME_MARK_PX);
  setDots(check, type === "click" ? [...others, { latlng, species }] : others);
}

function choicesOf(check) {
  return check?.is_square ? sample.choices.filter(({ name }) => name === sample.unsure || sample.counted.includes(name)) : sample.choices;
}

function choose({ name }) {
  if (!checks[index]?.is_square || name === sample.unsure) return answer(name);
  species = name;
  showPanel();
}

/** Labelled examples, or else the latest checks that got the same answer. */
function examplesOf(name) {
  const answered = checks.filter((check) => check.answer === name).map(addressOf);
  return examples[name]?.map((number) => `examples/${number}`) ?? answered.slice(-EXAMPLES_SHOWN);
}

function showPanel() {
  const check = checks[index];
  const answered = checks.filter((each) => each.answer !== null).length;
  const counts = check?.is_square ? countsOf(check) : null;
  $("#position").textContent = check ? `${check.name} (${index + 1} of ${checks.length})` : "";
  $("#answered").textContent = `${answered} answered`;
  Object.assign($("#progress"), { max: checks.length, value: answered });
  $("#back").disabled = index === 0;
  $("#skip").disabled = !check;
  $("#counted").hidden = !counts;
  const isUnsent = dotsOf(check) && check.answer !== sample.unsure && sample.counted.some((name) => counts[name] !== check.answer?.[name]);
  outbox.unsent = isUnsent ? "This count is saved when you press Enter" : null;
  $("#question").textContent = counts
    ? "Click each bloom whose centre is inside the frame. Right-click takes one back."
    : "What is the one pixel between the sights?";

  const rows = choicesOf(check).map((choice) => ({ ...choice, examples: choice.has_examples ? examplesOf(choice.name) : [] }));
  render($("#choices"), rows, () => rows.map(choiceRow));
  for (const row of $("#choices").children) {
    row.ariaPressed = row.value === check?.answer || (Boolean(counts) && row.value === species);
    row.querySelector("strong").textContent = counts?.[row.value] >= 0 ? plural(counts[row.value], "bloom") : "";
  }

  dots.clearLayers();
  for (const mark of dotsOf(check) ?? []) {
    const fillColor = css(sample.choices.find(({ name }) => name === mark.species).colour);
    L.circleMarker(mark.latlng, { radius: 5, color: "#fff", weight: 1.5, fillColor, fillOpacity: 1, interactive: false }).addTo(dots);
  }

  $("#done").hidden = Boolean(check);
  render($("#done"), answered, () => closing(checks.length - answered));
}

function choiceRow(choice) {
  return element(
    "button",
    { className: "choice", value: choice.name, title: choice.meaning, onclick: () => choose(choice) },
    swatch(choice.colour),
    element("span", { className: "name" }, choice.name),
    element("strong"),
    element("span", { className: "examples" }, ...choice.examples.map((src) => element("img", { src, alt: "An example" }))),
    choice.key && key(choice.key.toUpperCase()),
    choice.examples.length ? "" : element("span", { className: "note" }, choice.meaning),
  );
}

function closing(open) {
  if (open) {
    const resume = element("button", { className: "primary", onclick: () => goTo(firstOpen()) }, "Go to the first");
    return [element("h2", {}, `Still open: ${plural(open, "check")}`), resume];
  }
  return [element("h2", {}, "Every check is answered"), element("p", {}, "For the adjusted figures and their intervals, run:"), element("pre", {}, sample.next)];
}

function clear() {
  if (checks[index]) delete storage[dotsKey(checks[index])];
  answer(null);
}

/** Take back the last dot, or else go back to the last check. */
function undo() {
  const marks = dotsOf(checks[index]);
  if (marks?.length) setDots(checks[index], marks.slice(0, -1));
  else goTo(index - 1);
}

const confirmCounts = () => checks[index]?.is_square && answer(countsOf(checks[index]));

const KEYS = {
  arrowleft: () => goTo(index - 1),
  backspace: () => goTo(index - 1),
  arrowright: () => goTo(index + 1),
  delete: clear,
  enter: confirmCounts,
};

addEventListener("keydown", (event) => {
  const name = keyOf(event);
  const choice = choicesOf(checks[index]).find((each) => each.key === name);
  const isControl = event.ctrlKey || event.metaKey;
  const action = isControl ? name === "z" && undo : (KEYS[name] ?? (choice && (() => choose(choice))));
  const pressesButton = name === "enter" && event.target.matches("button, summary");
  if (!action || pressesButton || event.altKey) return;
  event.preventDefault();
  // A key that is held down would answer checks unseen.
  if (!event.repeat || name.startsWith("arrow")) action();
});
addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
map.on("click contextmenu", onClick);
$("#back").onclick = KEYS.arrowleft;
$("#skip").onclick = KEYS.arrowright;
$("#counted").onclick = confirmCounts;

$("#coach").append(element("b", {}, "The labelling rule"), sample.rule);
goTo(firstOpen());
const found = await get("examples");
examples = found.examples;
$("#examples-note").textContent = found.note;
showPanel();
