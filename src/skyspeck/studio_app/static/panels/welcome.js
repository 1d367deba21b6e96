// The first thing that a new project shows: what will happen, and a form for its first class.
import { button, el, icon } from "../../../reports/static/viewer/dom.js";
import { ICONS } from "./icons.js";
import { importLabels } from "./importing.js";

/** @type {[import("../state/edits.js").Kind, string, string][]} */
const KINDS = [
  ["upright", "Boxes", "Most objects"],
  ["oriented", "Oriented boxes", "Ships, vehicles"],
  ["points", "Points", "Trees, animals"],
];
const STEPS = [
  ["Label", "about ten examples, and press Train."],
  ["Review", "what the model suggests, and train again."],
  ["Finish", "with a map layer of every object."],
  ["Count", "them, with a 95% interval."],
];

/** @param {import("../state/project.js").Project} project */
export function welcome(project) {
  const name = el("input", "", [], {
    type: "text",
    required: true,
    maxLength: 100,
    pattern: ".*\\S.*",
    placeholder: "Such as: storage tank",
  });
  const radios = KINDS.map(([value]) => el("input", "", [], { type: "radio", name: "kind", value }));
  const choices = KINDS.map(([kind, title, use], at) =>
    el("label", "choice", [radios[at], icon(ICONS[kind]), el("strong", "", title), el("span", "quiet small", use)]),
  );
  const form = el(
    "form",
    "welcome",
    [
      el("h2", "", "Teach a model to find your objects"),
      el(
        "ol",
        "steps",
        STEPS.map(([step, rest]) => el("li", "", el("span", "", [el("strong", "", step), ` ${rest}`]))),
      ),
      el("label", "field", ["What are you looking for?", name]),
      el("fieldset", "", [el("legend", "", "How will you mark it?"), el("div", "choices", choices)]),
      el("div", "spread", [
        button("Import labels that I have", () => importLabels(project), "link"),
        el("button", "primary", "Start labelling", { type: "submit" }),
      ]),
    ],
    { hidden: true, "aria-label": "Start the project" },
  );

  form.onsubmit = (event) => {
    event.preventDefault();
    const [kind] = KINDS[radios.findIndex((radio) => radio.checked)];
    /** @type {import("../state/edits.js").Edit[]} */
    const edits = [
      { op: "kind", before: project.kind, after: kind },
      { op: "class", before: null, after: name.value.trim() },
    ];
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    project.history.make(edits);
  };
  project.addEventListener("change", () => {
    const appears = form.hidden && !project.classes.length;
    form.hidden = project.classes.length > 0;
    if (!appears) return;
    for (const radio of radios) radio.checked = radio.value === project.kind;
    requestAnimationFrame(() => name.focus());
  });
  return form;
}
