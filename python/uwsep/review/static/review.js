// The state of the review page, and the actions on it.

import { ImageLoader, getJson, getRegion, postJson, sendRequest } from "./api.js";
import { Panel, clamp } from "./panel.js";
import { Player } from "./player.js";
import { getElement, renderHeader, renderLabel, renderQueue, renderSummary, showError } from "./render.js";

const PREFETCH_COUNT = 4;
const LISTED_BEFORE = 3;
const LISTED_AFTER = 20;
const MIN_VIEW_DURATION_S = 0.05;
const MIN_VIEW_HZ = 10;

export const state = {
  results: await getJson("results"),
  queue: [], // The IDs that matched the filter when it was applied.
  queueIndex: 0,
  selectedId: null, // The event that a verdict applies to.
  view: null,
  upcomingViews: [],
  visibleIds: [],
  resolution: 0,
  labels: [],
  undoStack: [],
  pendingSaveCount: 0,
};
const events = new Map();
const eventViews = new Map();
export const player = new Player();
const loaders = { mixture: new ImageLoader(renderPanels), stem: new ImageLoader(renderPanels) };
const handlers = {
  onDraw: (box) => enqueueAction(() => saveDrawnBox(box)),
  onSelect: (event) => enqueueAction(() => selectEvent(event.id)),
};
const panels = { mixture: new Panel(getElement("mixture"), handlers), stem: new Panel(getElement("stem"), handlers) };
let lastAction = Promise.resolve();
let lastSave = Promise.resolve();

export const reportError = (error) => showError(error.message);
const getFilter = () => [...new FormData(getElement("filter"))].filter(([, value]) => value);
const getQueuedId = () => state.queue[state.queueIndex];

/** Runs actions in order, so that keys typed ahead apply to successive events. */
export function enqueueAction(action) {
  lastAction = lastAction.then(action).catch(reportError);
}

// Rendering

function getImagePath(view, track) {
  const stem = track === "stem" ? view.stem : "";
  return `spectrogram?${new URLSearchParams({ ...getRegion(view), stem, resolution: state.resolution })}`;
}

function renderPanels() {
  const { view, selectedId } = state;
  const playhead = player.getPlayhead();
  const visibleEvents = [...new Set([...state.visibleIds, selectedId])]
    .map((id) => events.get(id))
    .filter((event) => event && (event.is_detected || event.decision));
  for (const [track, panel] of Object.entries(panels)) {
    const image = view && loaders[track].getImage(getImagePath(view, track));
    const isPlaying = playhead && Boolean(playhead.stem) === (track === "stem");
    panel.showScene({
      view,
      image,
      events: visibleEvents,
      selectedId,
      playhead_s: isPlaying ? playhead.time_s : undefined,
    });
  }
}

function listNearbyEntries() {
  const start = Math.max(state.queueIndex - LISTED_BEFORE, 0);
  return state.queue.slice(start, state.queueIndex + LISTED_AFTER).map((id, offset) => [start + offset, id]);
}

function renderPage() {
  const entries = listNearbyEntries().map(([index, id]) => [index, events.get(id)]);
  renderQueue(
    state,
    entries.filter(([, event]) => event),
    (index) => enqueueAction(() => showQueuedEvent(index)),
  );
  renderHeader(state, events.get(state.selectedId));
  renderPanels();
}

// Loading

/** Caches events, unless a verdict that is being saved would be overwritten with older data. */
function storeEvents(loadedEvents) {
  for (const event of loadedEvents) if (!events.get(event.id)?.isSaving) events.set(event.id, event);
}

export async function loadNearbyEvents() {
  const ids = listNearbyEntries().map(([, id]) => id);
  storeEvents((await getJson("events", { ids: JSON.stringify(ids) })).events);
  renderPage();
}

function loadEventView(id) {
  if (!eventViews.has(id)) {
    const view = getJson(`events/${id}/view`).then((bounds) => ({ ...bounds, stem: events.get(id).stem }));
    view.catch(() => eventViews.delete(id));
    eventViews.set(id, view);
  }
  return eventViews.get(id);
}

function requestImages() {
  const views = [state.view, ...state.upcomingViews].filter(Boolean);
  for (const [track, loader] of Object.entries(loaders)) {
    loader.requestImages(views.map((view) => getImagePath(view, track)));
  }
}

async function prefetchUpcomingEvents() {
  await loadNearbyEvents();
  const ids = state.queue.slice(state.queueIndex + 1, state.queueIndex + 1 + PREFETCH_COUNT);
  const views = await Promise.allSettled(ids.filter((id) => events.has(id)).map(loadEventView));
  state.upcomingViews = views.map(({ value }) => value);
  requestImages();
}

export async function loadVisibleEvents() {
  const { view } = state;
  if (!view) return;
  const region = await getJson("region", getRegion(view));
  if (view !== state.view) return;
  storeEvents(region.events);
  state.visibleIds = region.events.map((event) => event.id);
  getElement("complete").checked = region.is_complete;
  renderPage();
}

export async function loadSummary() {
  const summary = await getJson("summary", getFilter());
  renderSummary(summary);
  summary.labels.forEach(addLabel);
}

function addLabel(label) {
  if (label && !state.labels.includes(label)) renderLabel(label, state.labels.push(label) - 1);
}

export async function applyFilter() {
  await lastSave;
  state.queue = (await getJson("queue", getFilter())).ids;
  loadSummary().catch(reportError);
  await showQueuedEvent(0);
}

// Navigation

export function showView(view) {
  player.stopPlayback();
  const event = events.get(state.selectedId);
  // A key must never apply a verdict to an event that is off screen.
  if (!view || !isVisible(event, view)) state.selectedId = null;
  Object.assign(state, { view, visibleIds: [] });
  requestImages();
  renderPage();
  loadVisibleEvents().catch(reportError);
}

function isVisible(event, view) {
  const isSameChannel = event?.recording === view.recording && event.channel === view.channel;
  return isSameChannel && event.end_s >= view.begin_s && event.begin_s <= view.end_s;
}

async function showEvent(id) {
  state.selectedId = id;
  try {
    showView(await loadEventView(id));
  } catch (error) {
    showView(null);
    throw error;
  }
  if (getElement("autoplay").checked) playTrack("");
}

export async function showQueuedEvent(index) {
  state.queueIndex = clamp(index, 0, state.queue.length);
  const id = getQueuedId();
  if (id === undefined) return showView(null);
  if (!events.has(id)) await loadNearbyEvents();
  await showEvent(id).finally(() => prefetchUpcomingEvents().catch(reportError));
}

function selectEvent(id) {
  state.selectedId = id;
  renderPage();
}

/** Scales the view's duration about its centre, and shifts it by a fraction of that duration. */
export function moveView(scale, shift) {
  if (!state.view) return;
  const { begin_s, end_s, extent } = state.view;
  const maxDuration = Math.min(state.results.max_duration_s, extent.end_s - extent.begin_s);
  const duration = clamp((end_s - begin_s) * scale, MIN_VIEW_DURATION_S, maxDuration);
  const start = clamp((begin_s + end_s - duration) / 2 + shift * duration, extent.begin_s, extent.end_s - duration);
  showView({ ...state.view, begin_s: Math.max(start, 0), end_s: start + duration });
}

export function scaleFrequencyRange(scale) {
  const { view } = state;
  if (view) showView({ ...view, high_hz: clamp(view.high_hz * scale, MIN_VIEW_HZ, view.extent.high_hz) });
}

export function changeResolution(step) {
  state.resolution = clamp(state.resolution + step, -4, 4);
  showView(state.view);
}

export async function openRecording(name) {
  const index = state.results.recordings.indexOf(name);
  if (index < 0) return;
  state.selectedId = null;
  const stem = state.view?.stem ?? state.results.tracks[0] ?? "";
  showView({ ...(await getJson(`recordings/${index}/view`)), stem });
}

export async function playTrack(stem) {
  if (!state.view) return;
  const query = { ...getRegion(state.view), stem, speed: Number(getElement("speed").value || state.view.speed) };
  const event = events.get(state.selectedId);
  if (event && getElement("band-only").checked) {
    Object.assign(query, {
      low_hz: event.low_hz / 1.2,
      high_hz: Math.min(event.high_hz * 1.2 + 1, state.view.extent.high_hz),
    });
  }
  await player.togglePlayback(query).catch(reportError);
  do {
    await new Promise(requestAnimationFrame);
    renderPanels();
  } while (player.getPlayhead());
}

// Verdicts

/** Sends changes in order. Returns the server's response, or undefined if the change failed. */
export function saveChange(path, body) {
  state.pendingSaveCount++;
  getElement("save-state").textContent = "Saving…";
  lastSave = lastSave.then(async () => {
    const response = await postJson(path, body).catch((error) => showError(`Not saved: ${error.message}`));
    if (response?.change !== undefined) state.undoStack.push(response.change);
    if (response?.event) events.set(response.event.id, response.event);
    if (--state.pendingSaveCount === 0) getElement("save-state").textContent = response ? "Saved" : "Not saved";
    if (response && !state.pendingSaveCount) loadSummary().catch(reportError);
    renderPage();
    return response;
  });
  return lastSave;
}

/** Saves a verdict on the selected event, and moves on without waiting for the disk. */
export async function setVerdict(decision, label) {
  const event = events.get(state.selectedId);
  if (!event) return;
  const { queue, queueIndex } = state;
  addLabel(label);
  events.set(event.id, { ...event, decision, label: label ?? event.label, isSaving: true });
  saveChange("verdict", { event: event.id, decision, label }).then((response) => {
    if (response) return;
    events.set(event.id, event);
    enqueueAction(() =>
      queue === state.queue ? showQueuedEvent(Math.min(queueIndex, state.queueIndex)) : renderPage(),
    );
  });
  if (event.id !== getQueuedId())
    return selectEvent(isVisible(events.get(getQueuedId()), state.view) ? getQueuedId() : null);
  if (decision) return showQueuedEvent(queueIndex + 1);
  renderPage();
}

async function saveDrawnBox(box) {
  const { recording, channel, stem } = state.view;
  const response = await saveChange("box", { ...box, recording, channel, stem });
  if (!response) return;
  state.visibleIds.push(response.event.id);
  selectEvent(response.event.id);
}

export async function undoChange() {
  await lastSave;
  if (!state.undoStack.length) return;
  const event = (await saveChange("undo", { change: state.undoStack.pop() }))?.event;
  if (!event) return;
  const index = state.queue.indexOf(event.id);
  if (index >= 0) return showQueuedEvent(index);
  if (!event.is_detected && !event.decision) return selectEvent(null);
  await (state.view && isVisible(event, state.view) ? selectEvent(event.id) : showEvent(event.id));
}

export async function confirmCompletion({ recording, extent, channels }) {
  await lastSave;
  const regions = await Promise.all(
    channels.map((channel) => getJson("region", getRegion({ ...extent, recording, channel }))),
  );
  const count = regions.flatMap((region) => region.events).filter((event) => !event.decision).length;
  return !count || confirm(`This file has ${count} unreviewed events. Count them as background?`);
}

export async function exportClips({ target: button }) {
  const { textContent } = button;
  Object.assign(button, { disabled: true, textContent: "Exporting…" });
  try {
    await lastSave;
    const href = URL.createObjectURL(await (await sendRequest("clips", { method: "POST" })).blob());
    Object.assign(document.createElement("a"), { href, download: "clips.zip" }).click();
  } catch (error) {
    reportError(error);
  }
  Object.assign(button, { disabled: false, textContent });
}
