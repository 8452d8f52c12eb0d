// All that is drawn over the photo: the map, the labels, the squares, and the edit in hand.

import { css } from "./dom.js";
import { holds } from "./photo.js";
import { GROUND, NOTHING, Raster, UNSURE, UNSURE_COLOUR } from "./rasters.js";

const WHITE = [255, 255, 255];
const SHADOW = "rgb(0 0 0 / 65%)";
const UNFAMILIAR = { code: 1, colour: [0, 0, 0], edge: [255, 150, 130], alpha: 0.55, hatched: true };
const SQUARE_COLOURS = { complete: "#62d29a", draft: "#ff9f45", partial: "rgb(255 255 255 / 35%)" };

// Leaflet's canvas renderer keeps a canvas over the view, and in step with it while zooming.
const Sheet = L.Canvas.extend({
  _draw() {
    this.options.paint(this._ctx);
  },
  repaint() {
    this._redrawRequest ??= L.Util.requestAnimFrame(this._redraw, this);
  },
});

export class Overlay {
  /** What the server last said of the view. */
  view = null;
  /** Drawn until a view includes them. Each is an edit with a colour. */
  sketches = new Set();
  /** The edit in hand, the brush's outline, the square that Enter accepts, and a suspect's window. */
  sketch = null;
  brush = null;
  square = null;
  highlight = null;
  opacity = 0.5;
  showsUnfamiliar = false;
  hidden = false;

  constructor(photo) {
    this.photo = photo;
    this.sheet = new Sheet({ padding: 0.05, paint: (pen) => this.#paint(pen) }).addTo(photo.map);
  }

  update(changes = {}) {
    Object.assign(this, changes);
    this.sheet.repaint();
  }

  async unpack(view) {
    for (const name of ["labels", "map", "unfamiliar"]) view[name] = await Raster.from(view[name], this.view?.[name]);
    return view;
  }

  squareAt(point) {
    return this.view?.squares.find((square) => holds(square.window, point)) ?? null;
  }

  /** The nearest of the view's "marks" or "blooms", within some screen pixels. */
  nearest(kind, point, reach) {
    const distance = ([column, row]) => Math.hypot(column - point[0], row - point[1]) * this.photo.scale;
    const near = (this.view?.[kind] ?? []).filter((each) => distance(each) <= reach);
    return near.sort((one, other) => distance(one) - distance(other))[0];
  }

  /** What is at a point, in words. */
  describe(point) {
    const { view } = this;
    if (!view || !holds(view.window, point)) return "";
    const named = (code) => (code === UNSURE ? "unsure" : view.classes[code].name);
    const label = this.nearest("marks", point, 7)?.[2] ?? view.labels?.at(view.window, point) ?? NOTHING;
    if (label !== NOTHING) return `Labelled: ${named(label)}`;
    const mapped = this.nearest("blooms", point, 9)?.[2] ?? view.map?.at(view.window, point) ?? NOTHING;
    if (mapped === NOTHING) return this.squareAt(point)?.state === "complete" ? "Labelled: ground" : "";
    return `Map: ${named(mapped)}${view.unfamiliar?.at(view.window, point) ? " (unfamiliar)" : ""}`;
  }

  #paint(pen) {
    if (this.hidden || !this.photo.picture) return;
    pen.save();
    pen.lineCap = pen.lineJoin = "round";
    if (this.view) {
      this.#paintRasters(pen, this.view);
      this.#paintSquares(pen, this.view);
      this.#paintPoints(pen, this.view);
    }
    for (const sketch of [...this.sketches, this.sketch]) {
      if (sketch?.picture === this.photo.picture.key) this.#paintSketch(pen, sketch);
    }
    if (this.highlight) outline(pen, this.#rectangle(this.highlight, 6), "#ff8a7a", 2.5);
    if (this.brush) outline(pen, circle(this.#onScreen(this.brush.point), this.brush.radius), "#fff", 1.2);
    pen.restore();
  }

  #paintRasters(pen, view) {
    const draw = (raster, styles) => raster && pen.drawImage(raster.coloured(styles), ...this.#box(view.window));
    const classes = view.classes.map(({ colour }, code) => ({ code, colour }));
    // A counted species is shown as rings, which are what accepting takes.
    const areas = classes.filter(({ code }) => code !== GROUND && !view.counted.includes(code));
    pen.imageSmoothingEnabled = false;
    draw(view.map, areas.map((style) => ({ ...style, alpha: this.opacity })));
    if (this.showsUnfamiliar) draw(view.unfamiliar, [UNFAMILIAR]);
    draw(view.labels, [
      ...classes.map((style) => ({ ...style, alpha: Math.max(this.opacity, 0.3), edge: WHITE })),
      { code: UNSURE, colour: UNSURE_COLOUR, alpha: 0.8, hatched: true },
    ]);
  }

  #paintSquares(pen, view) {
    for (const { window, state } of view.squares) {
      if (state === "free") continue;
      // From afar, a square must still be large enough to find.
      const isTiny = window[2] * this.photo.scale < 40;
      pen.strokeStyle = isTiny && state === "partial" ? "#fff" : SQUARE_COLOURS[state];
      pen.lineWidth = state === "partial" && !isTiny ? 1 : 2;
      pen.stroke(this.#rectangle(window, isTiny ? 1 : -1));
    }
    if (!this.square) return;
    const path = this.#rectangle(this.square.window, -1);
    if (this.square.state !== "complete") pen.setLineDash([7, 7]);
    outline(pen, path, this.square.state === "complete" ? SQUARE_COLOURS.complete : "#fff", 1.5);
    pen.setLineDash([]);
  }

  #paintPoints(pen, view) {
    const size = Math.min(Math.max(this.photo.scale, 0.25), 2) ** 0.5;
    view.classes.forEach(({ colour }, code) => {
      const own = (points) => points.filter((point) => point[2] === code).map((point) => this.#onScreen(point));
      for (const centre of own(view.blooms)) ring(pen, centre, colour, size);
      for (const centre of own(view.marks)) dot(pen, centre, colour, size);
    });
  }

  #paintSketch(pen, { action, points, radius, colour, open }) {
    const corners = points.map((point) => this.#onScreen(point));
    if (action === "mark") return dot(pen, corners[0], colour, 1);
    const path = new Path2D();
    path.moveTo(...corners[0]);
    for (const [x, y] of corners) path.lineTo(x + 0.01, y);
    pen.globalAlpha = 0.55;
    pen.fillStyle = pen.strokeStyle = css(colour);
    if (action === "polygon") {
      pen.fill(path);
    } else {
      pen.lineWidth = 2 * radius * this.photo.scale;
      pen.stroke(path);
    }
    pen.globalAlpha = 1;
    if (open) {
      outline(pen, path, "#fff", 1.5);
      dot(pen, corners[0], colour, 1.2);
    }
  }

  #onScreen([column, row]) {
    const origin = this.photo.map.getPixelOrigin();
    return [column * this.photo.scale - origin.x, row * this.photo.scale - origin.y];
  }

  #box(window, margin = 0) {
    const [x, y] = this.#onScreen(window);
    return [x - margin, y - margin, ...window.slice(2).map((side) => side * this.photo.scale + 2 * margin)];
  }

  #rectangle(window, margin) {
    const path = new Path2D();
    path.rect(...this.#box(window, margin));
    return path;
  }
}

function circle([x, y], radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

/** A line with a dark rim, which shows on any photo. */
function outline(pen, path, colour, width) {
  pen.strokeStyle = SHADOW;
  pen.lineWidth = width + 2;
  pen.stroke(path);
  pen.strokeStyle = colour;
  pen.lineWidth = width;
  pen.stroke(path);
}

function ring(pen, centre, colour, size) {
  outline(pen, circle(centre, 11 * size), css(colour), 2.2 * size);
  pen.strokeStyle = "#fff";
  pen.lineWidth = size;
  pen.stroke(circle(centre, 13 * size));
}

function dot(pen, centre, colour, size) {
  const path = circle(centre, 4 * size);
  outline(pen, path, "#fff", 2.4 * size);
  pen.fillStyle = css(colour);
  pen.fill(path);
}
