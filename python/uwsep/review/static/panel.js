// A spectrogram with axes and event boxes, on which the analyst can drag out a new box.

const MARGIN = { left: 54, right: 10, top: 6, bottom: 22 };
const MIN_DRAG_PIXELS = 5;
const BOX_COLOURS = { accepted: "#57d993", rejected: "#ff8478", null: "#62d4ff" };

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
export const roundTo = (value, digits) => Number(value.toFixed(digits));
export const formatFrequency = (hz) => (hz >= 1000 ? `${roundTo(hz / 1000, 2)} kHz` : `${roundTo(hz, 0)} Hz`);

export class Panel {
  #canvas;
  #message;
  #scene = {};
  #drag = null;

  /** `onDraw` receives the bounds of a dragged box, and `onSelect` a clicked event. */
  constructor(figure, { onDraw, onSelect }) {
    this.#canvas = figure.querySelector("canvas");
    this.#message = figure.querySelector("p");
    const canvas = this.#canvas;
    new ResizeObserver(() => this.render()).observe(canvas);
    canvas.onpointerdown = (pointer) => {
      if (pointer.button || !this.#scene.image?.bitmap) return;
      canvas.setPointerCapture(pointer.pointerId);
      this.#drag = { start: pointer, end: pointer };
    };
    canvas.onpointermove = (pointer) => {
      if (!this.#drag) return;
      this.#drag.end = pointer;
      this.render();
    };
    canvas.onpointercancel = () => (this.#drag = null);
    canvas.onpointerup = (end) => {
      if (!this.#drag) return;
      const { start } = this.#drag;
      const box = this.#getBox(start, end);
      this.#drag = null;
      this.render();
      if (Math.min(Math.abs(end.x - start.x), Math.abs(end.y - start.y)) >= MIN_DRAG_PIXELS) return onDraw(box);
      const [smallestEvent] = this.#scene.events
        .filter((event) => event.begin_s <= box.end_s && event.end_s >= box.begin_s)
        .filter((event) => event.low_hz <= box.high_hz && event.high_hz >= box.low_hz)
        .sort((first, second) => first.end_s - first.begin_s - (second.end_s - second.begin_s));
      if (smallestEvent) onSelect(smallestEvent);
    };
  }

  /** Draws `{view, image, events, selectedId, playhead_s}`, unless that is already drawn. */
  showScene(scene) {
    const isUnchanged = scene.image === this.#scene.image && JSON.stringify(scene) === JSON.stringify(this.#scene);
    if (scene.view !== this.#scene.view) this.#drag = null;
    this.#scene = scene;
    if (!isUnchanged) this.render();
  }

  render() {
    const { view, image, events, selectedId, playhead_s } = this.#scene;
    const canvas = this.#canvas;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    canvas.dataset.state = !view ? "empty" : !image ? "loading" : image.bitmap ? "ready" : "failed";
    this.#message.textContent = view ? (image ? image.message : "Loading…") : "";
    if (!view) return;
    const context = canvas.getContext("2d");
    const { width, height } = this.#getPlotSize();
    const getX = (time_s) => ((time_s - view.begin_s) / (view.end_s - view.begin_s)) * width;
    const getY = (hz) => (1 - Math.min(hz / view.high_hz, 1)) * height;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(MARGIN.left, MARGIN.top);
    context.fillRect(0, 0, width, height);
    if (image?.bitmap) {
      // The first and last rows are centred on the limits of the frequency axis.
      const { bitmap } = image;
      context.drawImage(bitmap, 0, 0.5, bitmap.width, bitmap.height - 1, 0, 0, width, height);
    }

    Object.assign(context, {
      font: "11px system-ui",
      fillStyle: "#9aa5b4",
      textAlign: "center",
      textBaseline: "middle",
    });
    for (const time_s of listTicks(view.begin_s, view.end_s, width / 100)) {
      context.fillRect(getX(time_s), height, 1, 4);
      context.fillText(`${time_s} s`, Math.min(getX(time_s), width - 14), height + 13);
    }
    context.textAlign = "right";
    for (const hz of listTicks(0, view.high_hz, height / 40)) {
      context.fillRect(-4, getY(hz), 4, 1);
      context.fillText(formatFrequency(hz), -7, getY(hz));
    }

    context.rect(0, 0, width, height);
    context.clip();
    Object.assign(context, {
      textAlign: "left",
      textBaseline: "bottom",
      shadowColor: "black",
      shadowOffsetX: 1,
      shadowOffsetY: 1,
    });
    const draggedBox = this.#drag && { ...this.#getBox(this.#drag.start, this.#drag.end), decision: "accepted" };
    for (const box of draggedBox ? [...events, draggedBox] : events) {
      const isSelected = box.id === selectedId || box === draggedBox;
      const [x, y] = [getX(box.begin_s), getY(box.high_hz)];
      context.strokeStyle = context.fillStyle = BOX_COLOURS[box.decision];
      context.lineWidth = isSelected ? 2 : 1;
      context.setLineDash(isSelected ? [] : [4, 3]);
      context.strokeRect(x, y, getX(box.end_s) - x, getY(box.low_hz) - y);
      const caption = box.label || (box.stem !== view.stem && box.stem) || "";
      context.fillText(caption, Math.max(x, 0) + 2, Math.max(y - 3, 14));
    }
    context.fillStyle = "white";
    if (playhead_s !== undefined) context.fillRect(getX(playhead_s), 0, 1.5, height);
  }

  #getPlotSize() {
    return {
      width: this.#canvas.clientWidth - MARGIN.left - MARGIN.right,
      height: this.#canvas.clientHeight - MARGIN.top - MARGIN.bottom,
    };
  }

  /** Returns the time and frequency bounds of two pointer events. */
  #getBox(...pointers) {
    const { view } = this.#scene;
    const { width, height } = this.#getPlotSize();
    const { left, top } = this.#canvas.getBoundingClientRect();
    const times = pointers.map(
      ({ x }) => view.begin_s + clamp((x - left - MARGIN.left) / width, 0, 1) * (view.end_s - view.begin_s),
    );
    const frequencies = pointers.map(({ y }) => clamp(1 - (y - top - MARGIN.top) / height, 0, 1) * view.high_hz);
    return {
      begin_s: roundTo(Math.min(...times), 5),
      end_s: roundTo(Math.max(...times), 5),
      low_hz: roundTo(Math.min(...frequencies), 1),
      high_hz: roundTo(Math.max(...frequencies), 1),
    };
  }
}

/** Returns at most about `maxCount` multiples of 1, 2 or 5 times a power of ten. */
function listTicks(minimum, maximum, maxCount) {
  const minStep = (maximum - minimum) / Math.max(maxCount, 2);
  const step = [1, 2, 5, 10]
    .map((factor) => factor * 10 ** Math.floor(Math.log10(minStep)))
    .find((size) => size >= minStep);
  const first = Math.ceil(minimum / step);
  return Array.from({ length: Math.floor(maximum / step) - first + 1 }, (_, index) =>
    roundTo((first + index) * step, 6),
  );
}
