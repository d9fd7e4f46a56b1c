// Binds the keys and controls to their actions, and starts the page.

import { getElement, renderControls, showError } from "./render.js";
import {
  applyFilter,
  changeResolution,
  confirmCompletion,
  enqueueAction,
  exportClips,
  loadNearbyEvents,
  loadSummary,
  loadVisibleEvents,
  moveView,
  openRecording,
  playTrack,
  player,
  reportError,
  saveChange,
  scaleFrequencyRange,
  setVerdict,
  showQueuedEvent,
  showView,
  state,
  undoChange,
} from "./review.js";

const REPEATING_ACTIONS = {
  arrowright: () => showQueuedEvent(state.queueIndex + 1),
  arrowleft: () => showQueuedEvent(state.queueIndex - 1),
  ".": () => moveView(1, 0.8),
  ",": () => moveView(1, -0.8),
};
const ACTIONS = {
  ...REPEATING_ACTIONS,
  a: () => setVerdict("accepted"),
  r: () => setVerdict("rejected"),
  delete: () => setVerdict(null),
  backspace: () => setVerdict(null),
  u: undoChange,
  " ": () => void playTrack(""),
  s: () => void playTrack(state.view?.stem),
  "+": () => moveView(0.5, 0),
  "=": () => moveView(0.5, 0),
  "-": () => moveView(2, 0),
  arrowup: () => scaleFrequencyRange(2),
  arrowdown: () => scaleFrequencyRange(0.5),
  "[": () => changeResolution(-1),
  "]": () => changeResolution(1),
  escape: () => showQueuedEvent(state.queueIndex),
};

/** Performs the action of `key`, and returns whether it has one. */
function handleKey(key) {
  if (key === "l") return getElement("label").focus() ?? true;
  const label = /^[1-9]$/.test(key) && state.labels[key - 1];
  const action = label ? () => setVerdict("accepted", label) : ACTIONS[key];
  if (!action) return false;
  showError("");
  enqueueAction(action);
  return true;
}

document.onkeydown = (event) => {
  const key = event.key?.toLowerCase();
  if (event.target.matches("input:not([type=checkbox]), select")) return void (key === "escape" && event.target.blur());
  const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (hasModifier) return void (key === "z" && handleKey("u"));
  // A control that has keyboard focus keeps its own use of the space bar.
  if (key === " " && event.target.matches("button, input")) return;
  if (event.repeat && !(key in REPEATING_ACTIONS) ? key in ACTIONS : handleKey(key)) event.preventDefault();
};
document.onclick = ({ target, detail: clickCount }) => {
  const button = target.closest("[data-key]");
  if (button) handleKey(button.dataset.key);
  if (clickCount) target.closest("button, [type=checkbox], [type=range]")?.blur();
};
// Leaving a control after a change returns the keys to the review.
document.onchange = ({ target }) => target.matches("select, [type=checkbox], #recording") && target.blur();
getElement("label-form").onsubmit = (event) => {
  event.preventDefault();
  const input = getElement("label");
  const label = input.value.trim();
  enqueueAction(() => setVerdict("accepted", label));
  input.value = "";
  input.blur();
};
getElement("filter").onchange = () => enqueueAction(applyFilter);
getElement("filter").onkeydown = ({ key, target }) => void (key === "Enter" && target.blur());
getElement("recording").onchange = ({ target: { value } }) => enqueueAction(() => openRecording(value));
getElement("track").onchange = ({ target }) => state.view && showView({ ...state.view, stem: target.value });
getElement("channel").onchange = ({ target }) => showView({ ...state.view, channel: Number(target.value) });
getElement("gain").oninput = ({ target }) => player.setGain(target.valueAsNumber);
getElement("export").onclick = exportClips;
getElement("complete").onchange = async ({ target }) => {
  const { view } = state;
  const body = { recording: view?.recording, is_complete: target.checked };
  const isConfirmed = view && (!body.is_complete || (await confirmCompletion(view).catch(reportError)));
  const isSaved = isConfirmed && (await saveChange("completion", body));
  if (!isSaved) target.checked = !body.is_complete;
};
// Another tab may have changed verdicts.
window.onfocus = () => Promise.all([loadNearbyEvents(), loadVisibleEvents(), loadSummary()]).catch(reportError);
window.onbeforeunload = (event) => void (state.pendingSaveCount && event.preventDefault());

renderControls(state.results);
enqueueAction(applyFilter);
