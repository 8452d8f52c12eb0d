// The labelling page: it joins the parts, follows the server's state, and holds the keys.

import { coalesced, get, post, sleep } from "./api.js";
import { askName, askRule } from "./dialogs.js";
import { $, element, keyOf, setStatus, toast } from "./dom.js";
import { Jobs } from "./jobs.js";
import { Outbox } from "./outbox.js";
import { Overlay } from "./overlay.js";
import { choicesOf, isClicked, showClasses, showCoach, showScores } from "./panel.js";
import { holds, Photo } from "./photo.js";
import { Tools } from "./tools.js";

const POLL_BUSY_MS = 80;
const POLL_IDLE_MS = 700;
const PAN_STEP_PX = 160;
const HOW_TO_MOVE = "Scroll to zoom. Right-drag, or use the arrows, to pan. F shows the whole picture.";

const project = await get("project");
let state = await get("state");
let showsFinished = false;
/** The square that is being corrected by clicks, whose map holds still: {picture, point, model}. */
let held = null;
const toolOfClass = new Map();
const done = { undo: [], redo: [] };
const lastPlaces = new Map();

const photo = new Photo();
const overlay = new Overlay(photo);
const tools = new Tools(photo, overlay, { onEdit: edit, onPoint: showPointed });
const outbox = new Outbox(project.id, "edit", settle);
const jobs = new Jobs({ onChange: () => refreshState(), onShowMap: showFinishedMap, onSuspect: nextSuspect });

// Following the server

let pollTimer;

const refreshState = coalesced(async () => {
  const before = state;
  try {
    state = await get("state");
    outbox.offline = null;
  } catch (error) {
    outbox.offline = error.message;
    return;
  }
  showState();
  const isStale = state.labels !== before.labels || state.model.version !== before.model.version;
  if (isStale || viewFailure) refreshView();
  if (state.model.is_behind && !document.hidden) {
    clearTimeout(pollTimer);
    pollTimer = setTimeout(refreshState, POLL_BUSY_MS);
  }
});

let viewFailure = null;
let viewsWanted = 0;
let viewsShown = 0;

const loadView = coalesced(async () => {
  const wanted = viewsWanted;
  const { picture, visible } = photo;
  const saved = [...overlay.sketches].filter((sketch) => sketch.isSaved);
  try {
    const query = { window: visible, scale: photo.scale, finished: showsFinished };
    if (held?.picture === picture.key) Object.assign(query, { held_at: held.point, held_model: held.model });
    const view = visible && (await overlay.unpack(await get(`pictures/${picture.key}/view`, query)));
    if (picture !== photo.picture) return;
    for (const sketch of saved) overlay.sketches.delete(sketch);
    overlay.update({ view });
    viewFailure = null;
  } catch (error) {
    viewFailure = error.message;
  }
  viewsShown = wanted;
  showPointed();
  showMapStatus();
});

function refreshView() {
  if (!photo.picture) return;
  viewsWanted++;
  showMapStatus();
  loadView();
}

function showState() {
  const choices = choicesOf(state);
  choose(choices.find((choice) => choice.name === tools.chosen?.name) ?? choices[0]);
  showScores(state);
  showMapStatus();
  jobs.show(state.job, state.labels);
  $("#finished").parentElement.hidden = !state.finished;
  const problems = state.problems.filter((problem) => problem !== outbox.failure);
  Object.assign($("#problems"), { hidden: !problems.length, textContent: problems.join("\n") });
}

function showMapStatus() {
  const { view } = overlay;
  showCoach(state, showsFinished && view?.amounts);
  const show = (...status) => setStatus("#map-status", ...status);
  const isLoading = viewsShown < viewsWanted || !view;
  if (viewFailure) show("bad", "The map can't be shown");
  else if (view?.note) show("idle", view.note);
  else if (showsFinished) show(...(isLoading ? ["busy", "Drawing the map"] : ["good", "The finished map"]));
  else if (!state.model.version && !state.accepted && !state.classes[0].areas) show("idle", "No map yet");
  else if (state.model.is_behind || outbox.waiting.length) show("busy", "Map is behind the labels");
  else if (state.model.hint) show("idle", state.model.version ? "Map is behind the labels" : "No map yet");
  else if (isLoading || view.model !== state.model.version || view.labels_version !== state.labels) show("busy", "Drawing the map");
  else if (view.held && view.held.model !== view.model) show("good", "Map is up to date. The square that you are correcting holds still (R renews it)");
  else show("good", "Map is up to date");
  $("#map-status").title = viewFailure ?? state.model.hint ?? "";
}

const showCoordinates = coalesced(async () => {
  const point = tools.pointer;
  const isOnPicture = point && holds(photo.whole, point);
  const place = isOnPicture && (await get(`pictures/${photo.picture.key}/place`, { point }).catch(() => null));
  $("#coordinates").textContent = place ? place.text : HOW_TO_MOVE;
  await sleep(60);
});

function showPointed() {
  if (!photo.picture) return;
  $("#pointed").textContent = tools.pointer ? overlay.describe(tools.pointer) : "";
  overlay.update({ square: showsFinished ? null : squareInHand() });
  showCoordinates();
}

// Editing

function edit({ colour, ...fields }) {
  if (showsFinished) setFinished(false);
  const model = modelShownAt(fields.points[0]);
  const sent = outbox.add({ ...fields, model });
  hold(fields, model);
  if (colour) overlay.sketches.add({ ...sent, colour });
  overlay.update({ highlight: null });
  warnOfMixing(fields);
  done.undo.push(sent);
  done.redo = [];
  showUndo();
}

function modelShownAt(point) {
  const { view } = overlay;
  return (view?.held && holds(view.held.window, point) ? view.held.model : view?.model) ?? null;
}

/** A click mends one bloom, and must not shuffle those beside it that were checked. A stroke asks for a new map. */
function hold({ action, picture, points }, model) {
  const square = overlay.squareAt(points[0]);
  const isClick = points.length === 1 && !["accept", "complete"].includes(action);
  const isCorrecting = model && (state.accepted || state.classes[0].areas) && square && square.state !== "complete";
  held = isClick && isCorrecting ? { picture, point: points[0], model } : null;
}

function releaseSquare() {
  held = null;
  refreshView();
}

function warnOfMixing({ action, name }) {
  const species = state.classes.slice(1).find((each) => each.name === name);
  if (species && isClicked(species) && ["paint", "polygon"].includes(action)) {
    toast(`You click ${name}, to count it, and a painted area counts as one bloom. Undo, and click each one, or mark a crowd as unsure (X).`, 9);
  } else if (species?.areas && !isClicked(species) && action === "mark") {
    toast(`You paint ${name}, to measure its cover. Keep to the brush (B), or it may be counted instead.`, 9);
  }
}

/** Undo or redo: each reverts the last edit of one list, and so makes the last of the other. */
function revert(from, to) {
  if (tools.isDrawingPolygon) return tools.dropCorner();
  const last = done[from].pop();
  if (!last) return;
  const sent = outbox.add({ action: "revert", target: last.id });
  done[to].push({ ...last, id: sent.id });
  showUndo();
  const isInView = last.picture === photo.picture.key && last.points.some((point) => photo.visible && holds(photo.visible, point));
  if (!isInView) toast(`The edit that was ${from === "undo" ? "undone" : "redone"} is out of view.`);
}

function settle(sent, reply) {
  for (const sketch of overlay.sketches) sketch.isSaved ||= sketch.id === sent.id;
  if (!reply?.changed) {
    for (const name of ["undo", "redo"]) done[name] = done[name].filter(({ id }) => id !== sent.id);
  }
  if (reply?.message) toast(reply.message);
  if (reply?.changed) state.model.is_behind = true;
  queueMicrotask(() => {
    showUndo();
    refreshView();
    refreshState();
  });
}

function showUndo() {
  for (const name of ["undo", "redo"]) $(`#${name}`).disabled = !done[name].length;
  showMapStatus();
}

/** The square under the pointer if all of it is in view, or else the one in the middle. */
function squareInHand() {
  if (!overlay.view?.labels) return null;
  const pointed = tools.pointer && overlay.squareAt(tools.pointer);
  return pointed && photo.showsAllOf(pointed.window) ? pointed : overlay.squareAt(photo.centre);
}

function accept(withMap) {
  if (tools.isDrawingPolygon) return tools.closePolygon();
  const { square, view } = overlay;
  if (overlay.hidden || showsFinished) return toast("Show the live map, to see what you accept.");
  if (!square) return toast("Zoom in on a square to accept it.");
  if (square.state === "complete") return toast("This square is complete already. Edits to it are saved as you go.");
  const [left, top, width, height] = square.window;
  const wasSeen = holds(view.window, [left + 0.05 * width, top + 0.05 * height]) && holds(view.window, [left + 0.95 * width, top + 0.95 * height]);
  if (!wasSeen || !photo.showsAllOf(square.window)) {
    photo.frame(square.window);
    tools.forgetPointer();
    return toast("Here is the whole square. If all of it is right, accept it.");
  }
  const points = [[left + width / 2, top + height / 2]];
  edit({ action: withMap && view.model ? "accept" : "complete", picture: photo.picture.key, points });
}

function choose(choice) {
  const usual = choice.isSpecies && (isClicked(choice) || (state.rule !== "plants" && !choice.areas)) ? "mark" : "paint";
  if (choice.name !== tools.chosen?.name) setTool(toolOfClass.get(choice.name) ?? usual, choice);
  tools.set({ chosen: choice });
  showClasses(state, choice, { onChoose: pick, onRename: rename });
}

/** Choosing a class also puts the eraser down. */
function pick(choice) {
  tools.chosen = null;
  choose(choice);
}

function setTool(tool, choice = tools.chosen) {
  if (tool !== "erase") toolOfClass.set(choice.name, tool);
  tools.set({ tool, chosen: choice });
  for (const button of $("#tools").children) button.ariaPressed = button.value === tool;
}

function resizeBrush(factor) {
  $("#brush").value = Math[factor > 1 ? "ceil" : "floor"](tools.radius * factor);
  tools.set({ radius: $("#brush").valueAsNumber });
}

async function addSpecies(name) {
  const added = await post("species", { name });
  state = await get("state");
  pick(choicesOf(state).find((choice) => choice.name === added.name));
  showState();
}

async function rename({ name }) {
  if (await askName(name)) refreshState();
}

// Going places

/** Show a window of a picture, or a place: [point, zoom]. Without either, keep to the same spot of the site. */
async function showPicture(key, { window, place: wanted } = {}) {
  const before = photo.picture;
  const picture = await get(`pictures/${key}`);
  let place = wanted ?? lastPlaces.get(key) ?? [picture.start, 0];
  if (before && !wanted) {
    lastPlaces.set(before.key, [photo.centre, photo.map.getZoom()]);
    const { same } = await get(`pictures/${before.key}/place`, { point: photo.centre, on: key });
    if (same) place = [same, Math.round(photo.map.getZoom() + Math.log2(picture.gsd_m / before.gsd_m))];
  }
  $("#pictures").value = key;
  document.title = `${picture.name} · forage`;
  tools.cancel();
  overlay.update({ view: null, highlight: null, square: null });
  photo.map.off("moveend", refreshView);
  const sharp = photo.show(picture, ...place);
  if (window) photo.frame(window);
  await sharp;
  photo.map.on("moveend", refreshView);
  refreshView();
}

// The address names the view, so a reload or a bookmark comes back to it.

let addressTimer;

photo.map.on("moveend", () => {
  $("#map").dataset.view = [photo.picture.key, photo.map.getZoom(), ...photo.centre].join("/");
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `/${location.search}#${$("#map").dataset.view}`), 400);
});

async function showAddress() {
  const [key, zoom, column, row] = location.hash.slice(1).split("/");
  const place = [[Number(column), Number(row)], Number(zoom)];
  if (!project.pictures.some((each) => each.key === key) || !place.flat().every(Number.isFinite)) {
    return showPicture(project.pictures[0].key);
  }
  tools.forgetPointer();
  return key === photo.picture?.key ? photo.goTo(...place) : showPicture(key, { place });
}

function stepPicture(step) {
  const index = project.pictures.findIndex(({ key }) => key === photo.picture.key);
  if (project.pictures.length > 1) return showPicture(project.pictures.at((index + step) % project.pictures.length).key);
}

async function visit({ picture, window }) {
  held = null;
  if (showsFinished) setFinished(false);
  if (picture === photo.picture.key) photo.frame(window);
  else await showPicture(picture, { window });
  tools.forgetPointer();
}

async function nextPlace() {
  if ($("#next").disabled) return;
  $("#next").disabled = true;
  toast("Looking for the most useful square…", 60);
  try {
    await visit(await post("next", { picture: photo.picture.key }));
    toast("");
  } finally {
    $("#next").disabled = false;
  }
}

async function nextSuspect() {
  const { suspect, is_audited: isAudited } = await post("suspect");
  if (!isAudited) return jobs.audit();
  if (!suspect) return toast("The audit doubts no more labels on these pictures.");
  await visit(suspect);
  overlay.update({ highlight: suspect.window });
  toast(`Suspect ${suspect.number} of ${suspect.count}. ${suspect.message}`, 15);
}

function setFinished(isShown) {
  showsFinished = isShown && state.finished;
  $("#finished").checked = showsFinished;
  refreshView();
}

function showFinishedMap() {
  setFinished(true);
  photo.frame(photo.whole);
}

// Controls and keys

/** Whatever goes wrong in an action is said on the screen. */
const guarded = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    toast(error.message, 8);
  }
};

const click = (selector) => () => $(selector).click();

const KEYS = {
  c: () => setTool("mark"),
  b: () => setTool("paint"),
  p: () => setTool("polygon"),
  e: () => setTool("erase"),
  ",": () => resizeBrush(0.8),
  ".": () => resizeBrush(1.25),
  enter: (event) => event.repeat || accept(!event.shiftKey),
  escape: () => tools.cancel(),
  backspace: () => tools.dropCorner(),
  r: releaseSquare,
  n: nextPlace,
  s: nextSuspect,
  u: click("#unfamiliar"),
  m: click("#finished"),
  f: () => photo.toggleWhole(),
  h: () => overlay.update({ hidden: true }),
  " ": () => (tools.panning = true),
  "[": () => stepPicture(-1),
  "]": () => stepPicture(1),
  "+": () => photo.map.zoomIn(),
  "=": () => photo.map.zoomIn(),
  "-": () => photo.map.zoomOut(),
  arrowleft: () => photo.panBy(-PAN_STEP_PX, 0),
  arrowright: () => photo.panBy(PAN_STEP_PX, 0),
  arrowup: () => photo.panBy(0, -PAN_STEP_PX),
  arrowdown: () => photo.panBy(0, PAN_STEP_PX),
  "?": click("#show-help"),
};
const CONTROL_KEYS = {
  z: (event) => (event.shiftKey ? revert("redo", "undo") : revert("undo", "redo")),
  y: () => revert("redo", "undo"),
};

addEventListener("keydown", (event) => {
  const name = keyOf(event);
  const pressesControl = ["enter", " "].includes(name) && event.target.matches("button, input, summary");
  if ($("dialog[open]") || pressesControl || event.target.matches("input:not([type]), select")) return;
  const isControl = (event.ctrlKey || event.metaKey) && !event.altKey;
  const choice = choicesOf(state).find((each) => each.key === name);
  const action = isControl ? CONTROL_KEYS[name] : (KEYS[name] ?? (choice && (() => pick(choice))));
  if (!action || !photo.picture) return;
  event.preventDefault();
  guarded(action)(event);
});

function release(name) {
  if (name === "h") overlay.update({ hidden: false });
  if (name === " ") tools.panning = false;
}
addEventListener("keyup", (event) => release(keyOf(event)));
addEventListener("blur", () => ["h", " "].forEach(release));

// A control that was clicked gives the keys back, so that Enter accepts and doesn't press it again.
addEventListener("click", (event) => event.detail && event.target.closest("button, input[type], summary")?.blur());

for (const button of $("#tools").children) button.onclick = () => setTool(button.value);
$("#brush").oninput = () => tools.set({ radius: $("#brush").valueAsNumber });
$("#undo").onclick = () => revert("undo", "redo");
$("#redo").onclick = () => revert("redo", "undo");
$("#accept").onclick = () => accept(true);
$("#next").onclick = guarded(nextPlace);
$("#suspect").onclick = guarded(nextSuspect);
$("#finish").onclick = () => (outbox.waiting.length ? toast("Some edits aren't saved yet.") : jobs.finish(state));
$("#show-help").onclick = () => $("#help").showModal();
$("#rule").onclick = () => askRule(project, state).then(refreshState);
$("#opacity").oninput = () => overlay.update({ opacity: $("#opacity").valueAsNumber });
$("#unfamiliar").onchange = () => overlay.update({ showsUnfamiliar: $("#unfamiliar").checked });
$("#finished").onchange = () => setFinished($("#finished").checked);
$("#pictures").onchange = guarded(({ target }) => {
  const key = target.value;
  target.value = photo.picture.key;
  target.blur();
  return showPicture(key);
});
$("#add-species").onsubmit = guarded(async (event) => {
  event.preventDefault();
  await addSpecies(event.target.elements.species.value);
  event.target.reset();
  document.activeElement.blur();
});

// Starting

$("#pictures").append(...project.pictures.map(({ key, title }) => element("option", { value: key }, title)));
$("#pictures").disabled = project.pictures.length === 1;
showState();
showUndo();
addEventListener("hashchange", guarded(showAddress));
guarded(showAddress)();
while (!state.rule) {
  await askRule(project, state);
  state = await get("state");
  toolOfClass.clear();
  pick(choicesOf(state)[0]);
}
for (;;) {
  await refreshState();
  await sleep(POLL_IDLE_MS);
}
