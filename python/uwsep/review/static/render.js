// The text parts of the page. Users' text is only ever assigned to `textContent`.

import { formatFrequency, roundTo } from "./panel.js";

const DECISION_SYMBOLS = { accepted: "✓", rejected: "✗", null: "" };

export const getElement = (id) => document.getElementById(id);
const formatCount = (count) => count.toLocaleString("en");
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const formatRank = (rank) => (rank === null ? "" : rank.toFixed(rank > 1 ? 0 : 2));

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export function showError(message) {
  Object.assign(getElement("error"), { textContent: message, hidden: !message });
}

export function renderControls(results) {
  document.title = `${results.name} · uwsep review`;
  getElement("results-name").textContent = results.name;
  for (const element of document.querySelectorAll(".rank-name")) element.textContent = results.rank_name;
  for (const element of document.querySelectorAll(".clock")) element.hidden = !results.has_times;
  getElement("filter").elements.stem.append(...results.stems.map((stem) => new Option(stem, stem)));
  getElement("track").append(...results.tracks.map((track) => new Option(track, track)));
  for (const name of results.recordings) getElement("recordings").append(new Option(name, name));
  for (let exponent = -6; exponent <= 6; exponent++) {
    getElement("speed").append(new Option(formatSpeed(2 ** exponent), 2 ** exponent));
  }
}

const formatSpeed = (speed) => (speed < 1 ? `×1/${1 / speed}` : `×${speed}`);

export function renderHeader({ results, view, queue }, event) {
  const getText = () => {
    if (!event && !view) return [queue.length ? "End of the list" : "No events match the filter"];
    const { recording, channel } = event ?? view;
    const source = [results.recordings[recording], view?.channels.length > 1 && `channel ${channel + 1}`];
    if (!event) return ["No event selected", ...source, `${roundTo(view.extent.end_s, 1)} s long`];
    return [
      event.label || event.stem,
      event.rank !== null && `${results.rank_name} ${formatRank(event.rank)}`,
      `${formatFrequency(event.low_hz)} – ${formatFrequency(event.high_hz)}`,
      `${roundTo(event.end_s - event.begin_s, 2)} s`,
      event.time,
      ...source,
    ];
  };
  const [title, ...details] = getText();
  const origin = event && !event.is_detected && (event.is_drawn ? "drawn" : "no longer detected");
  getElement("title").textContent = title;
  getElement("details").textContent = getElement("details").title = details.filter(Boolean).join(" · ");
  Object.assign(getElement("status"), {
    textContent: event ? [event.decision ?? "unreviewed", origin].filter(Boolean).join(", ") : "",
    className: event?.decision ?? "hint",
  });
  document.querySelector("#stem figcaption").textContent = view?.stem ?? "";
  getElement("speed").options[0].text = `Auto ${formatSpeed(view?.speed ?? 1)}`;
  getElement("track").value = view?.stem;
  getElement("channel-field").hidden = !(view?.channels.length > 1);
  getElement("channel").replaceChildren(
    ...(view?.channels ?? []).map((index) => new Option(index + 1, index, false, index === view.channel)),
  );
}

/** Lists the events `[index, event]` near the current one. */
export function renderQueue({ results, queue, queueIndex }, entries, onSelect) {
  const position = Math.min(queueIndex + 1, queue.length);
  getElement("queue-index").textContent = `${formatCount(position)} of ${formatCount(queue.length)}`;
  const rows = entries.map(([index, event]) =>
    createElement(
      "li",
      { ariaCurrent: index === queueIndex ? "true" : null, onpointerdown: () => onSelect(index) },
      createElement("span", { className: event.decision ?? "" }, DECISION_SYMBOLS[event.decision]),
      createElement("span", {}, event.label || event.stem),
      createElement("span", {}, formatRank(event.rank)),
      createElement(
        "span",
        { className: "hint" },
        `${event.begin_s.toFixed(1)} s · ${results.recordings[event.recording]}`,
      ),
    ),
  );
  getElement("queue").replaceChildren(...rows);
  rows.find((row) => row.ariaCurrent)?.scrollIntoView({ block: "nearest" });
}

export function renderSummary({ counts, precision }) {
  getElement("counts").replaceChildren(
    createElement("span", { className: "accepted" }, `${formatCount(counts.accepted ?? 0)} accepted`),
    " · ",
    createElement("span", { className: "rejected" }, `${formatCount(counts.rejected ?? 0)} rejected`),
  );
  const rows = precision.map((row) => {
    const isEstimated = row.precision !== null;
    const estimate = createElement("td", {}, isEstimated ? formatPercent(row.precision) : "–");
    if (isEstimated) {
      const [low, high] = row.interval.map((bound) => Math.round(100 * Math.abs(bound)));
      estimate.append(createElement("small", { className: "hint", title: "95% interval" }, ` ${low}–${high}`));
      estimate.style.setProperty("--fraction", formatPercent(row.precision));
    }
    const cells = [row.threshold, formatCount(row.event_count), `${row.accepted_count}/${row.reviewed_count}`];
    return createElement("tr", {}, ...cells.map((text) => createElement("td", {}, text)), estimate);
  });
  getElement("precision").replaceChildren(...rows);
  getElement("precision-hint").hidden = precision.every((row) => row.precision !== null);
}

/** Adds a label to the filter, and a button for it if a digit key is left. */
export function renderLabel(label, index) {
  getElement("filter").elements.label.append(new Option(label, label));
  if (index >= 9) return;
  const button = createElement("button", { title: label }, createElement("kbd", {}, index + 1), ` ${label}`);
  button.dataset.key = index + 1;
  getElement("labels").append(button);
}
