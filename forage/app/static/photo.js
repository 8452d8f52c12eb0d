// The picture: its tiles, the scale bar and the overview in the corner.
// A point is [column, row], a window is [column, row, width, height], and zoom 0 is pixel for pixel.

import { get, sleep } from "./api.js";
import { $ } from "./dom.js";

const MAX_ZOOM = 4;
const OVERVIEW_PX = 150;

export const toLatLng = ([column, row]) => L.latLng(row, column);
export const toPoint = ({ lat, lng }) => [lng, lat];
export const toBounds = ([column, row, width, height]) => L.latLngBounds([row, column], [row + height, column + width]);
export const holds = ([left, top, width, height], [column, row]) =>
  left <= column && column < left + width && top <= row && row < top + height;

const Tiles = L.TileLayer.extend({
  getTileUrl({ x, y, z }) {
    const { key, overview_level: overviewLevel, overview_share: share } = this.options.picture;
    return `tiles/${key}/${-z}/${x}/${y}${-z >= overviewLevel ? `?share=${share}` : ""}`;
  },
  /** Unlike `redraw`, this leaves each old tile up until the new one has come. */
  renew() {
    for (const { el, coords } of Object.values(this._tiles)) {
      if (-coords.z >= this.options.picture.overview_level) el.src = this.getTileUrl(coords);
    }
  },
});

const ScaleBar = L.Control.Scale.extend({
  _updateMetric(longestPx) {
    const { gsdM } = this.options;
    const longest = longestPx * (gsdM ?? 1);
    const power = 10 ** Math.floor(Math.log10(longest));
    const length = [5, 2, 1].map((times) => times * power).find((candidate) => candidate <= longest);
    const [amount, unit] = !gsdM ? [length, "px"] : length < 1 ? [100 * length, "cm"] : [length, "m"];
    this._updateScale(this._mScale, `${Number(amount.toPrecision(1))} ${unit}`, length / longest);
  },
});

export class Photo {
  picture = null;
  #tiles;
  #scale;
  #closeUp;

  constructor() {
    this.map = L.map("map", {
      crs: L.extend({}, L.CRS.Simple, { transformation: L.transformation(1, 0, 1, 0) }),
      maxZoom: MAX_ZOOM,
      attributionControl: false,
      fadeAnimation: false,
      wheelPxPerZoomLevel: 120,
      // The tools have the mouse and the keys.
      dragging: false,
      doubleClickZoom: false,
      boxZoom: false,
      keyboard: false,
    }).setView([0, 0], 0);
    this.map.on("move", () => this.#showPlace());
    $("#overview").onclick = (event) => {
      const { left, top, width, height } = $("#overview").getBoundingClientRect();
      const { picture } = this;
      this.goTo([((event.x - left) / width) * picture.width, ((event.y - top) / height) * picture.height]);
    };
  }

  /** Show a picture about a point. It resolves when the view is sharp. */
  async show(picture, point, zoom) {
    this.picture = picture;
    this.#closeUp = null;
    this.#tiles?.remove();
    this.#scale?.remove();
    this.map.options.minZoom = Math.min(-picture.top_level + 1, 0);
    this.goTo(point, zoom);
    this.#scale = new ScaleBar({ imperial: false, maxWidth: 140, gsdM: picture.gsd_m }).addTo(this.map);

    const shrink = OVERVIEW_PX / Math.max(picture.width, picture.height);
    Object.assign($("#overview").style, { width: `${picture.width * shrink}px`, height: `${picture.height * shrink}px` });
    $("#overview img").removeAttribute("src");

    const tiles = new Tiles("", {
      picture,
      tileSize: picture.tile_px,
      bounds: toBounds(this.whole),
      minZoom: -picture.top_level,
      maxZoom: MAX_ZOOM,
      maxNativeZoom: 0,
    });
    this.#tiles = tiles;
    tiles.on("loading", () => delete document.body.dataset.sharp);
    tiles.on("load", () => (document.body.dataset.sharp = ""));
    await new Promise((resolve) => tiles.once("load remove", resolve).addTo(this.map));
    this.#followOverview(picture);
  }

  get whole() {
    return [0, 0, this.picture.width, this.picture.height];
  }

  get centre() {
    return toPoint(this.map.getCenter());
  }

  /** Screen pixels for each of the picture's. */
  get scale() {
    return 2 ** this.map.getZoom();
  }

  /** The window of the picture that is in view, or null. */
  get visible() {
    const bounds = this.map.getBounds();
    const left = Math.max(0, Math.floor(bounds.getWest()));
    const top = Math.max(0, Math.floor(bounds.getSouth()));
    const width = Math.min(this.picture.width, Math.ceil(bounds.getEast())) - left;
    const height = Math.min(this.picture.height, Math.ceil(bounds.getNorth())) - top;
    return width > 0 && height > 0 ? [left, top, width, height] : null;
  }

  showsAllOf(window) {
    return this.map.getBounds().pad(0.01).contains(toBounds(window));
  }

  goTo(point, zoom = this.map.getZoom()) {
    this.map.setView(toLatLng(point), zoom, { animate: false });
  }

  frame(window, maxZoom = 2) {
    this.map.fitBounds(toBounds(window), { animate: false, maxZoom, padding: [4, 4] });
  }

  toggleWhole() {
    if (this.#closeUp && this.showsAllOf(this.whole)) {
      this.goTo(...this.#closeUp);
    } else {
      this.#closeUp = [this.centre, this.map.getZoom()];
      this.frame(this.whole);
    }
  }

  /** Pan by screen pixels, as far as keeps the middle of the view on the picture. */
  panBy(across, down) {
    const [column, row] = this.centre;
    const limited = (step, at, side) => Math.min(Math.max(step, -at * this.scale), (side - at) * this.scale);
    const offset = [limited(across, column, this.picture.width), limited(down, row, this.picture.height)];
    this.map.panBy(offset, { animate: false });
  }

  /** A mosaic without overviews is read through once, and its distant views fill in meanwhile. */
  async #followOverview(picture) {
    while (picture === this.picture) {
      const share = picture.overview_share;
      const image = $("#overview img");
      image.src = `overview/${picture.key}?share=${share}`;
      $("#overview span").textContent = share < 1 ? `Overview ${Math.floor(100 * share)}%` : "";
      if (share === 1) return;
      await sleep(700);
      Object.assign(picture, await get(`pictures/${picture.key}`).catch(() => ({})));
      if (picture === this.picture) this.#tiles.renew();
    }
  }

  #showPlace() {
    const [left, top, width, height] = this.visible ?? [0, 0, 0, 0];
    const across = (length) => `${(100 * length) / this.picture.width}%`;
    const down = (length) => `${(100 * length) / this.picture.height}%`;
    Object.assign($("#overview div").style, { left: across(left), top: down(top), width: across(width), height: down(height) });
  }
}
