// The side panel: what to do next, the classes, and the running score.

import { $, element, key, plural, render, swatch } from "./dom.js";
import { UNSURE_COLOUR } from "./rasters.js";

const BARS_SHOWN = 16;
const RULE_NAMES = { petals: "petals", plants: "whole plants" };

/** A species is counted if it is mostly clicked, and else measured as cover. */
export const isClicked = ({ marks, areas }) => marks > 0 && marks >= areas;

/** What can be drawn, in the panel's order, each with its key. */
export function choicesOf({ classes: [ground, ...species], unsure }) {
  return [
    ...species.map((each, index) => ({ ...each, title: each.name, key: index < 9 ? `${index + 1}` : "", isSpecies: true })),
    { ...ground, title: "Ground", key: "0" },
    { name: unsure, title: "Unsure", colour: UNSURE_COLOUR, key: "x" },
  ];
}

export function showClasses(state, chosen, { onChoose, onRename }) {
  $("#rule").textContent = `rule: ${RULE_NAMES[state.rule] ?? "not set"}`;
  render($("#classes"), choicesOf(state), (choices) =>
    choices.map((choice) => {
      const amount = isClicked(choice) ? plural(choice.marks, "dot") : choice.areas ? plural(choice.areas, "area") : "";
      const row = element(
        "button",
        { className: "choice", value: choice.name, onclick: () => onChoose(choice) },
        swatch(choice.colour),
        element("span", { className: "name" }, choice.title),
        element("span", { className: "note" }, amount),
        choice.key && key(choice.key.toUpperCase()),
      );
      if (choice.isSpecies) Object.assign(row, { title: `${choice.name}. Double-click to rename.`, ondblclick: () => onRename(choice) });
      return row;
    }),
  );
  for (const row of $("#classes").children) row.ariaPressed = row.value === chosen?.name;
}

export function showScores({ accepted, progress }) {
  const percent = (share) => `${Math.round(100 * share)}%`;
  $("#score").textContent = progress.recent === null ? "" : percent(progress.recent);
  render($("#scores"), progress.scores.slice(-BARS_SHOWN), (scores) =>
    scores.map((score) => {
      const bar = element("div", { title: percent(score), className: score >= progress.good ? "good" : "" });
      bar.style.height = percent(score);
      return bar;
    }),
  );
  const squares = `${plural(accepted, "square")} accepted.`;
  $("#accepted").textContent =
    progress.recent === null ? `${squares} Each that has flowers and a map gets a score.` : `${squares}${progress.averaged > 1 ? ` The figure is the mean of the last ${progress.averaged} scores.` : ""}`;
}

/** With a finished map on the screen, its `amounts` are shown instead of advice. */
export function showCoach(state, amounts) {
  if (amounts) {
    const line = ([name, amount]) => element("span", { className: "line" }, `${name}: ${amount}`);
    return render($("#coach"), amounts, () => [element("b", {}, "The finished map"), ...Object.entries(amounts).map(line)]);
  }
  render($("#coach"), nextStep(state), ([heading, text]) => [
    element("b", {}, heading),
    // Keys are written {so} in this file's own sentences. Headings hold the names.
    ...text.split(/\{(.+?)\}/).map((part, index) => (index % 2 ? key(part) : part)),
  ]);
}

function nextStep({ classes: [ground, ...species], rule, model, accepted, progress }) {
  const bare = species.findIndex((each) => !each.marks && !each.areas && !model.classes.includes(each.name));
  if (!species.length) return ["Add a species", "Type its name below, and press {Enter}."];
  if (bare >= 0) {
    const how =
      rule === "plants"
        ? "Paint {B} a few plants in bloom, to measure cover. To count them, click {C} each instead."
        : "Click {C} the middle of about ten blooms, to count them. If they can't be told apart, paint {B} instead, to measure cover.";
    return [`Label some ${species[bare].name}`, how];
  }
  if (!ground.areas && !accepted && species.some((each) => each.marks || each.areas)) {
    return ["Now paint some ground", "Press {0} and brush over what is not in bloom: leaves, soil, shadow, and whatever the map takes for a flower."];
  }
  if (!model.version) return model.hint ? ["Label a little more", model.hint] : ["Making the map", "This one takes some seconds. Label on meanwhile."];
  if (progress.trend === "good") return ["Ready to finish", "New squares hardly need correcting. Try the other kinds of place and light, then press Finish."];
  if (progress.trend === "level") return ["The score has levelled off", "More squares like these will add little. Look for mistaken labels {S}, or press Finish."];
  const reject = model.counted.length ? "right-click false rings" : "paint ground {0} over what is false";
  if (!accepted) return ["Correct one square", `In the dashed square, label what was missed, ${reject}, and cover doubts {X}. Then {Enter} accepts it.`];
  return ["Go on, square by square", `{N} goes to the most useful one. Label what was missed, ${reject}, and cover doubts {X}. {Enter} accepts it.`];
}
