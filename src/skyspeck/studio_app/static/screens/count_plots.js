// Checking a survey's plots, one at a time and in order, beside the estimate.
import { readAddress, writeAddress } from "../../../reports/static/viewer/address.js";
import { button, counted, el, fill, grouped, iconButton, setText } from "../../../reports/static/viewer/dom.js";
import { displayPanel } from "../panels/display.js";
import { imageProblem } from "../panels/image_problem.js";
import { PlotEditor } from "./count_editor.js";
import { addPlotsDialog } from "./count_forms.js";
import { resultPanel } from "./count_result.js";

export class PlotChecker {
  #title = el("strong");
  #scene = el("span", "quiet");
  #previous = iconButton("Previous plot", "M12.5 4l-6 6 6 6", () => this.goTo(this.editor.number - 1), "[");
  #following = iconButton("Next plot", "M7.5 4l6 6-6 6", () => this.goTo(this.editor.number + 1), "]");
  #tally = el("h2", "", [], { "aria-live": "polite" });
  #advice = el("p");
  #confirm = button("Confirm", () => this.confirm(), "primary", "D");
  #add = button("Add more plots…", () => addPlotsDialog(this.survey), "primary");
  #bar = el("progress", "", [], { "aria-label": "Plots checked" });
  #done = el("span", "quiet");
  /** The name of the survey whose plot is open, and the number of its plots. */
  #opened = { name: "", plots: 0 };

  /** @param {import("../app.js").Studio} studio */
  constructor(studio) {
    this.survey = studio.survey;
    const editor = (this.editor = new PlotEditor(studio, (number) => this.goTo(number)));
    editor.stage.element.append(imageProblem(editor));
    const fit = button("Fit the plot", () => editor.showPlot(), "fit", "Z");
    const tools = el("div", "plot-tools", [classChooser(editor), fit]);
    const bar = el("div", "scene-bar small", [this.#previous, this.#title, this.#following, this.#scene, tools]);
    const progress = el("div", "spread", [this.#bar, this.#done]);
    const guide = el("section", "guide", [this.#tally, this.#advice, this.#confirm, this.#add, progress]);
    const panels = [guide, resultPanel(this.survey), displayPanel(editor)];
    this.element = el("div", "plots", [
      el("div", "map", [bar, editor.stage.element]),
      el("aside", "side right", panels, { "aria-label": "Counting" }),
    ]);
    editor.addEventListener("change", () => this.#describe());
  }

  /** @returns {import("../../../reports/static/viewer/keys.js").ShortcutGroups} */
  get shortcuts() {
    const { editor } = this;
    const { stage } = editor;
    const isDetection = () => stage.selected?.status === "suggested";
    const { Looking, ...editing } = editor.shortcuts;
    return {
      Plots: [
        { keys: ["d"], does: "Done: confirm the plot and go on", run: () => this.confirm() },
        { keys: ["r"], does: "Reject the selected detection", when: isDetection, run: () => editor.decide("rejected") },
        { keys: ["a"], does: "Accept it now", when: isDetection, run: () => editor.decide("accepted") },
        {
          keys: ["[", "]", "PageUp", "PageDown"],
          shown: ["[", "]"],
          does: "Previous or next plot",
          run: (index) => this.goTo(editor.number + (index % 2 ? 1 : -1)),
        },
        { keys: ["z"], does: "Fit the plot", run: () => editor.showPlot() },
      ],
      ...editing,
      Looking: Looking.map((each) =>
        each.keys.includes("n") ? { ...each, run: (index) => stage.selectNext(index ? -1 : 1, editor.nearby) } : each,
      ),
    };
  }

  /** Show the plot that the address names, or else the first that is not checked. */
  show() {
    const { editor, survey } = this;
    if (!survey.overview) return;
    const [before, now] = [this.#opened, { name: survey.overview.name, plots: survey.overview.plots.length }];
    this.#opened = now;
    const isOther = Boolean(before.name) && before.name !== now.name;
    const goesOn = editor.number === before.plots && now.plots > before.plots && survey.isChecked(editor.number);
    const asked = isOther || goesOn ? 0 : Math.max(0, Math.floor(Number(readAddress("plot"))));
    const number = Math.min(asked || Infinity, survey.last);
    writeAddress({ plot: String(number) }, "replace");
    if (number !== editor.number || isOther) editor.openPlot(number);
    else editor.refresh();
  }

  /** @param {number} number */
  goTo(number) {
    if (number < 1 || number > this.survey.last || number === this.editor.number) return;
    writeAddress({ plot: String(number) }, "replace");
    this.show();
  }

  confirm() {
    if (this.editor.confirm()) this.goTo(this.survey.next);
  }

  #describe() {
    const { editor, survey } = this;
    const { number, scene } = editor;
    if (!survey.overview || !number) return;
    const { plots, cells } = survey.overview;
    const [isChecked, next] = [survey.isChecked(number), survey.next];
    const done = next ? next - 1 : plots.length;
    const objects = counted(editor.counted.length, "object");
    setText(this.#title, `Plot ${grouped(number)} of ${grouped(plots.length)}`);
    setText(this.#scene, scene?.name ?? "");
    setText(this.#tally, editor.details && editor.contents ? `${objects} in this plot` : "Loading the plot…");
    setText(this.#advice, (!editor.details && survey.failure) || advice(isChecked, next));
    setText(this.#done, `${grouped(done)} of ${grouped(plots.length)} checked`);
    Object.assign(this.#bar, { max: plots.length, value: done });
    const caption = /** @type {Text} */ (this.#confirm.firstChild);
    caption.data = isChecked ? `Go on to plot ${grouped(next)}` : "Confirm the plot";
    Object.assign(this.#confirm, { hidden: !next, disabled: !isChecked && !editor.canConfirm });
    this.#previous.disabled = number === 1;
    this.#following.disabled = number >= survey.last;
    this.#add.hidden = next > 0 || plots.length === cells;
  }
}

/**
 * Return the list that chooses the class of new labels, and changes the selected object's.
 * @param {PlotEditor} editor
 */
function classChooser(editor) {
  const { project, stage } = editor;
  const [swatch, select] = [el("i", "swatch"), el("select", "", [], { "aria-label": "Class" })];
  const element = el("label", "check", [swatch, select]);
  let clicked = false;
  select.onpointerdown = () => (clicked = true);
  select.onblur = () => (clicked = false);
  select.onchange = () => {
    editor.chooseClass(select.selectedIndex);
    if (clicked) select.blur(); // It would go on taking the keys.
  };
  let listed = "";
  function update() {
    const options = () =>
      project.classes.map((name, index) => el("option", "", index < 9 ? `${name} (${index + 1})` : name));
    if (listed !== JSON.stringify(project.classes)) fill(select, options());
    listed = JSON.stringify(project.classes);
    element.hidden = project.classes.length < 2;
    select.selectedIndex = stage.selected?.classIndex ?? editor.classIndex;
    swatch.style.setProperty("--colour", project.colours[select.selectedIndex] ?? "");
  }
  editor.addEventListener("change", update);
  stage.addEventListener("select", update);
  return element;
}

/**
 * @param {boolean} isChecked
 * @param {number} next
 */
function advice(isChecked, next) {
  if (!next) return "Every plot is checked. You can still correct any of them.";
  if (isChecked) return "It is checked. Any correction counts at once.";
  return "Each object whose centre is inside needs one white dot. Reject wrong and double boxes, and draw the missed.";
}
