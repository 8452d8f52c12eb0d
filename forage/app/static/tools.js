// From the pointer's movements to edits, and to panning.

import { $ } from "./dom.js";
import { holds, toPoint } from "./photo.js";

// In screen pixels.
const CLICK_SLACK = 5;
const SAME_MARK = 6;
const NEAR_RING = 14;
const CLOSES_POLYGON = 9;
const STROKE_STEP = 2;

const ERASER_COLOUR = [255, 255, 255];

export class Tools {
  /** "mark", "paint", "polygon" or "erase". */
  tool = "mark";
  /** The class that is drawn: {name, colour, isSpecies}. */
  chosen = null;
  /** In screen pixels, so that zooming in gives a finer brush. */
  radius = 10;
  pointer = null;
  #panning = false;
  #drag = null;
  #corners = [];

  constructor(photo, overlay, { onEdit, onPoint }) {
    Object.assign(this, { photo, overlay, onEdit, onPoint });
    const surface = $("#map");
    surface.addEventListener("pointerdown", (event) => this.#press(event));
    surface.addEventListener("pointermove", (event) => this.#move(event));
    surface.addEventListener("pointerup", (event) => this.#release(event));
    surface.addEventListener("pointercancel", () => this.cancel());
    surface.addEventListener("pointerleave", () => this.forgetPointer());
    surface.addEventListener("dblclick", () => this.closePolygon());
    surface.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  set(changes) {
    if (changes.tool && changes.tool !== this.tool) this.cancel();
    Object.assign(this, changes);
    this.#show();
  }

  /** While this is set, the left button pans. */
  set panning(on) {
    this.#panning = on;
    $("#map").classList.toggle("panning", on);
    this.#show();
  }

  get isDrawingPolygon() {
    return this.#corners.length > 0;
  }

  closePolygon() {
    if (this.#corners.length < 3) return;
    this.onEdit(this.#edit("polygon", this.#corners));
    this.cancel();
  }

  dropCorner() {
    this.#corners.pop();
    this.#show();
  }

  cancel() {
    this.#corners = [];
    this.#drag = null;
    this.#show();
  }

  /** After a jump, the pointer's old place means nothing. */
  forgetPointer() {
    this.pointer = null;
    this.onPoint();
    this.#show();
  }

  get #usesBrush() {
    return this.tool === "paint" || this.tool === "erase" || (this.tool === "mark" && !this.chosen?.isSpecies);
  }

  #press(event) {
    if (!this.photo.picture || event.target.closest(".leaflet-control")) return;
    if (!event.isPrimary) return this.cancel(); // A pinch.
    document.activeElement.blur();
    $("#map").setPointerCapture(event.pointerId);
    const paints = event.button === 0 && !this.#panning && (this.tool === "paint" || this.tool === "erase");
    this.pointer = this.#pointOf(event);
    this.#drag = { button: event.button, x: event.x, y: event.y, stroke: paints ? [this.pointer] : null };
    this.#show();
  }

  #move(event) {
    if (!this.photo.picture || !event.isPrimary) return;
    const drag = this.#drag;
    if (drag && !drag.stroke && (drag.pans ||= Math.hypot(event.x - drag.x, event.y - drag.y) > CLICK_SLACK)) {
      this.photo.panBy(Math.round(drag.x - event.x), Math.round(drag.y - event.y));
      Object.assign(drag, { x: event.x, y: event.y });
    }
    this.pointer = this.#pointOf(event);
    if (drag?.stroke && this.#apart(drag.stroke.at(-1), this.pointer) >= STROKE_STEP) drag.stroke.push(this.pointer);
    this.onPoint();
    this.#show();
  }

  #release(event) {
    const drag = this.#drag;
    this.#drag = null;
    if (drag?.stroke) {
      this.onEdit(this.#edit(this.tool, drag.stroke));
    } else if (drag && !drag.pans && !this.#panning) {
      if (drag.button === 0) this.#click(this.#pointOf(event));
      if (drag.button === 2) this.#reject(this.#pointOf(event));
    }
    this.#show();
  }

  #click(point) {
    if (this.tool === "polygon") {
      if (this.#corners.length >= 3 && this.#apart(this.#corners[0], point) <= CLOSES_POLYGON) this.closePolygon();
      else if (!this.isDrawingPolygon || this.#apart(this.#corners.at(-1), point) > CLICK_SLACK) this.#corners.push(point);
    } else if (holds(this.photo.whole, point)) {
      this.onEdit(this.#usesBrush ? this.#edit("paint", [point]) : this.#edit("mark", [point], SAME_MARK));
    }
  }

  /** Remove a mark, or else say that a predicted bloom is ground. */
  #reject(point) {
    const justMade = [...this.overlay.sketches].filter(({ action }) => action === "mark").map(({ points }) => points[0]);
    const mark = justMade.find((each) => this.#apart(each, point) <= SAME_MARK) ?? this.overlay.nearest("marks", point, NEAR_RING);
    const bloom = this.overlay.nearest("blooms", point, NEAR_RING);
    if (mark && !(bloom && this.#apart(bloom, point) < this.#apart(mark, point))) {
      this.onEdit({ ...this.#edit("unmark", [mark.slice(0, 2)]), radius: 1, colour: ERASER_COLOUR });
    } else if (bloom) {
      const [ground] = this.overlay.view.classes;
      this.onEdit({ ...this.#edit("paint", [bloom.slice(0, 2)]), radius: 6, name: ground.name, colour: ground.colour });
    }
  }

  #edit(action, points, screenRadius = this.radius) {
    const radius = Math.max(screenRadius / this.photo.scale, 0.75);
    const colour = action === "erase" ? ERASER_COLOUR : this.chosen.colour;
    return { action, picture: this.photo.picture.key, name: this.chosen.name, colour, points, radius };
  }

  #show() {
    let sketch = null;
    if (this.#drag?.stroke) {
      sketch = this.#edit(this.tool, this.#drag.stroke);
    } else if (this.isDrawingPolygon) {
      sketch = { ...this.#edit("polygon", [...this.#corners, this.pointer ?? this.#corners.at(-1)]), open: true };
    }
    const showsBrush = this.pointer && this.#usesBrush && !this.#panning;
    this.overlay.update({ sketch, brush: showsBrush ? { point: this.pointer, radius: this.radius } : null });
  }

  #pointOf(event) {
    return toPoint(this.photo.map.mouseEventToLatLng(event)).map((value) => Math.round(100 * value) / 100);
  }

  #apart(one, other) {
    return Math.hypot(one[0] - other[0], one[1] - other[1]) * this.photo.scale;
  }
}
