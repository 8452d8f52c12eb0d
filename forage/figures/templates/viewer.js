const GROUND = 0;
const NOTHING = 255;

const $ = (selector) => document.querySelector(selector);
const ticked = (selector) => [...document.querySelectorAll(`${selector} :checked`)].map((box) => box.value);

const scene = JSON.parse($("#scene").textContent);
const [rows, columns] = scene.shape;

// Map units are metres or pixels, from the top left corner, so Leaflet's own scale bar is true.
const [width, height] = scene.extent;
const bounds = L.latLngBounds([-height, 0], [0, width]);
const pixelForPixelZoom = Math.log2(columns / width);
const minZoom = Math.floor(Math.log2(200 / Math.max(width, height)));
const maxZoom = Math.max(Math.ceil(pixelForPixelZoom) + 4, minZoom + 3);
const map = L.map("map", {
  crs: L.CRS.Simple,
  minZoom,
  maxZoom,
  zoomSnap: 0.1,
  maxBounds: bounds.pad(1),
  fadeAnimation: false,
});
map.fitBounds(bounds);

const ScaleBar = L.Control.Scale.extend({
  _updateMetric(longest) {
    const length = 10 ** Math.floor(Math.log10(longest));
    const round = [5, 2, 1].map((times) => times * length).find((candidate) => candidate <= longest);
    this._updateScale(this._mScale, `${Number(round.toPrecision(1))} ${scene.unit}`, round / longest);
  },
});
new ScaleBar({ imperial: false, maxWidth: 160 }).addTo(map);

if (scene.photo) {
  map.createPane("photo").style.zIndex = 100;
  L.imageOverlay(scene.photo, bounds, { pane: "photo" }).addTo(map);
}

async function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}
const rasters = {};
for (const [name, text] of Object.entries(scene.rasters)) rasters[name] = await inflate(text);

/** What two class codes come to, or undefined where neither has a flower. */
function outcomeOf(labelled, scored) {
  if (scored === NOTHING) return undefined;
  if (labelled === NOTHING) return "not labelled";
  if (labelled === scored) return labelled === GROUND ? undefined : "found";
  return labelled === GROUND ? "false positive" : scored === GROUND ? "false negative" : "flower, wrong species";
}

/** From a pixel's index to its RGBA word, as the ticks now stand. An unticked species counts as ground. */
function colouring() {
  const word = (colour) => new Uint32Array(Uint8Array.of(...colour, 255).buffer)[0];
  const species = ticked("#species").map(Number);
  if (!$("#errors").checked) {
    const palette = new Uint32Array(256);
    for (const code of species) palette[code] = word(scene.colours[code]);
    return (index) => palette[rasters.mapped[index]];
  }
  const words = Object.fromEntries(ticked("#outcomes").map((outcome) => [outcome, word(scene.outcomes[outcome])]));
  const kept = Uint8Array.from({ length: 256 }, (_, code) => (code === NOTHING || species.includes(code) ? code : GROUND));
  return (index) => words[outcomeOf(kept[rasters.labelled[index]], kept[rasters.scored[index]])] ?? 0;
}

const Codes = L.GridLayer.extend({
  createTile(place) {
    const colourAt = colouring();
    const side = this.getTileSize().x;
    const image = new ImageData(side, side);
    const words = new Uint32Array(image.data.buffer);
    const step = 2 ** -place.z;
    for (let y = 0; y < side; y++) {
      const row = Math.floor(((place.y * side + y + 0.5) * step * rows) / height);
      for (let x = 0; x < side && row < rows; x++) {
        const column = Math.floor(((place.x * side + x + 0.5) * step * columns) / width);
        if (column < columns) words[y * side + x] = colourAt(row * columns + column);
      }
    }
    const tile = Object.assign(document.createElement("canvas"), { width: side, height: side });
    tile.getContext("2d").putImageData(image, 0, 0);
    return tile;
  },
});
const overlay = new Codes({ bounds, minZoom, maxZoom });
overlay.on("loading", () => delete document.body.dataset.ready);
overlay.on("load", () => (document.body.dataset.ready = ""));

// The page may show a part of the map, and in fewer pixels.
const [left, top, across, down] = scene.window;
const toPixel = ({ lat, lng }) => [left + (lng / width) * across, top - (lat / height) * down].map(Math.floor);

const rings = L.layerGroup().addTo(map);
const renderer = L.canvas();

/** A ring round each counted bloom in view, once they are far enough apart to be told. */
function showBlooms() {
  rings.clearLayers();
  if ($("#errors").checked || (2 ** map.getZoom() * width) / across < 0.4) return;
  const species = ticked("#species").map(Number);
  const inView = map.getBounds();
  for (const [column, row, code] of scene.blooms) {
    const centre = L.latLng(((top - row) / down) * height, ((column - left) / across) * width);
    if (!species.includes(code) || !inView.contains(centre)) continue;
    const color = `rgb(${scene.colours[code]})`;
    L.circleMarker(centre, { renderer, color, radius: 9, weight: 2, fill: false, interactive: false }).addTo(rings);
  }
}

function showLayer() {
  $("#outcomes").disabled = !$("#errors").checked;
  overlay.remove().addTo(map);
  showBlooms();
}

// The layer's own setOpacity would start fading in every new tile.
function showOpacity() {
  for (const pane of ["tilePane", "overlayPane"]) map.getPane(pane).style.opacity = $("#opacity").value;
}

function showPixel({ latlng }) {
  const row = Math.floor((-latlng.lat / height) * rows);
  const column = Math.floor((latlng.lng / width) * columns);
  if (row < 0 || row >= rows || column < 0 || column >= columns) return;
  const named = (raster, otherwise) => scene.names[raster[row * columns + column]] ?? otherwise;
  const [mapColumn, mapRow] = toPixel(latlng);
  $("#pixel").textContent = [
    `Mapped: ${named(rasters.mapped, "no data")}`,
    ...(rasters.labelled ? [`Labelled: ${named(rasters.labelled, "nothing")}`] : []),
    `Column ${mapColumn}, row ${mapRow}`,
  ].join("\n");
}

function showPart() {
  const inView = map.getBounds();
  const [column, row] = toPixel(inView.getNorthWest()).map((value) => Math.max(value, 0));
  const [right, bottom] = toPixel(inView.getSouthEast());
  $("#part").textContent = `--part ${[column, row, Math.min(right, across) - column, Math.min(bottom, down) - row]}`;
}

$("#opacity").addEventListener("input", showOpacity);
$("aside").addEventListener("change", ({ target }) => target.id === "opacity" || showLayer());
map.on("mousemove click", showPixel);
map.on("moveend", showBlooms);
map.on("moveend", showPart);
showOpacity();
showPart();
showLayer();
