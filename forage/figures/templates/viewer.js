const scene = JSON.parse(document.getElementById("scene").textContent);
const sections = [...document.querySelectorAll("aside section")];
const opacity = document.getElementById("opacity");

// Map units are metres or pixels, from the top left corner, so Leaflet's own scale bar is true.
const [width, height] = scene.extent;
const bounds = L.latLngBounds([-height, 0], [0, width]);
const pixelForPixelZoom = Math.log2(scene.layers[0].width / width);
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
for (const layer of scene.layers) layer.codes = await inflate(layer.deflated);

/** The chosen layer, and one RGBA word a code: clear unless its box is ticked. */
function chosen() {
  const index = sections.findIndex((section) => section.querySelector("[type=radio]").checked);
  const layer = scene.layers[index];
  const palette = new Uint8Array(256 * 4);
  for (const box of sections[index].querySelectorAll("[type=checkbox]:checked")) {
    palette.set([...layer.colours[box.value], 255], 4 * box.value);
  }
  return { layer, palette: new Uint32Array(palette.buffer) };
}

const Codes = L.GridLayer.extend({
  createTile(place) {
    const { layer, palette } = chosen();
    const side = this.getTileSize().x;
    const image = new ImageData(side, side);
    const words = new Uint32Array(image.data.buffer);
    const step = 2 ** -place.z;
    for (let y = 0; y < side; y++) {
      const row = Math.floor(((place.y * side + y + 0.5) * step * layer.height) / height);
      for (let x = 0; x < side && row < layer.height; x++) {
        const column = Math.floor(((place.x * side + x + 0.5) * step * layer.width) / width);
        if (column < layer.width) words[y * side + x] = palette[layer.codes[row * layer.width + column]];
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
overlay.addTo(map);

// The layer's own setOpacity would start fading in every new tile.
const showOpacity = () => (map.getPane("tilePane").style.opacity = opacity.value);
showOpacity();
opacity.addEventListener("input", showOpacity);
for (const section of sections) section.addEventListener("change", () => overlay.remove().addTo(map));
