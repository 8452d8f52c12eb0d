// The first screen, and renaming a species.

import { post } from "./api.js";
import { $ } from "./dom.js";

for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();

/** Show a dialog's form until `save` takes its fields. It resolves to whether it did. */
function ask(dialog, save) {
  const form = dialog.querySelector("form");
  const error = dialog.querySelector(".error");
  error.textContent = "";
  dialog.returnValue = "";
  dialog.showModal();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await save(Object.fromEntries(new FormData(form)));
      dialog.close("saved");
    } catch (failure) {
      error.textContent = failure.message;
    }
  };
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "saved")));
}

export function askRule(project, state) {
  const { elements } = $("#welcome form");
  const needsSpecies = state.classes.length === 1;
  for (const text of document.querySelectorAll("[data-rule]")) text.textContent = project.rules[text.dataset.rule];
  elements.rule.value = state.rule;
  elements.species.required = needsSpecies;
  $("#first-species").hidden = !needsSpecies;
  $("#rule-warning").hidden = !state.rule;
  $("#welcome .primary").textContent = state.rule ? "Save" : "Start labelling";
  $("#welcome-folder").textContent = `Each edit is saved at once, in ${project.folder}`;
  return ask($("#welcome"), async ({ rule, species }) => {
    if (needsSpecies) await post("species", { name: species });
    await post("rule", { rule });
  });
}

export function askName(name) {
  $("#rename input").value = name;
  return ask($("#rename"), ({ species }) => post("species/rename", { old: name, new: species }));
}
