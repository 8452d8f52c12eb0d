// Rasters of class codes from the server, and their colouring.

export const GROUND = 0;
export const UNSURE = 254;
export const NOTHING = 255;
export const UNSURE_COLOUR = [190, 200, 215];

const word = ([red, green, blue], alpha) => new Uint32Array(Uint8Array.of(red, green, blue, 255 * alpha).buffer)[0];

export class Raster {
  /** `earlier` is reused, with its colouring, where nothing has changed. */
  static async from(packed, earlier) {
    if (!packed) return null;
    if (earlier?.deflated === packed.deflated && earlier.width === packed.width) return earlier;
    const bytes = Uint8Array.from(atob(packed.deflated), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    const codes = new Uint8Array(await new Response(stream).arrayBuffer());
    return Object.assign(new Raster(), packed, { codes });
  }

  /** The code at a point of the picture, if this raster spans `window`. */
  at([left, top, width, height], [column, row]) {
    const x = Math.floor(((column - left) / width) * this.width);
    return this.codes[Math.floor(((row - top) / height) * this.height) * this.width + x];
  }

  /** A canvas in which each of the `styles`, {code, colour, alpha, edge, hatched}, fills and outlines its code. */
  coloured(styles) {
    const wanted = JSON.stringify(styles);
    if (this.styles === wanted) return this.canvas;
    const fills = new Uint32Array(256);
    const edges = new Uint32Array(256);
    const hatched = new Uint8Array(256);
    for (const style of styles) {
      fills[style.code] = word(style.colour, style.alpha);
      edges[style.code] = word(style.edge ?? style.colour, 0.95);
      hatched[style.code] = style.hatched;
    }
    const { codes, width, height } = this;
    const image = new ImageData(width, height);
    const words = new Uint32Array(image.data.buffer);
    for (let y = 0, at = 0; y < height; y++) {
      for (let x = 0; x < width; x++, at++) {
        const code = codes[at];
        if (!edges[code]) continue;
        const isEdge =
          (x > 0 && codes[at - 1] !== code) ||
          (x < width - 1 && codes[at + 1] !== code) ||
          (y > 0 && codes[at - width] !== code) ||
          (y < height - 1 && codes[at + width] !== code);
        if (isEdge) words[at] = edges[code];
        else if (!hatched[code] || (x + y) % 10 < 3) words[at] = fills[code];
      }
    }
    this.canvas = Object.assign(document.createElement("canvas"), { width, height });
    this.canvas.getContext("2d").putImageData(image, 0, 0);
    this.styles = wanted;
    return this.canvas;
  }
}
