// A heat map, with the place and the error under the pointer. heatmap.py keeps those in a chunk of the PNG.

async function cellsOf(url) {
  const text = atob(url.slice(url.indexOf(",") + 1));
  const bytes = Uint8Array.from(text, (byte) => byte.charCodeAt(0));
  const at = text.indexOf("ceLs");
  const chunk = bytes.subarray(at + 4, at + 4 + new DataView(bytes.buffer).getUint32(at - 4));
  return new Response(new Blob([chunk]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// x and y are in the picture's pixels.
function cellAt({ box: [left, top, width, height], rows, columns, errors }, x, y) {
  const row = Math.floor(((y - top) / height) * rows.length);
  const column = Math.floor(((x - left) / width) * columns.length);
  if (!rows[row] || !columns[column]) return null;
  const error = errors[row * columns.length + column];
  const size = error === null ? "wrong (NaN, infinite or not bit-exact)" : `${error} × the limit`;
  return `${rows[row]}, ${columns[column]}: ${error === 0 ? "well within the limit" : size}`;
}

function heatMap({ file, heat_map: { path, url } }) {
  if (!url) return html("p", { class: "quiet" }, "The heat map is not in this page: see ", html("code", {}, path));
  const hint = "Point at the map for an index and its error.";
  const caption = html("figcaption", {}, hint);
  let cells;
  const read = async ({ clientX, clientY }) => {
    const { left, top, width } = image.getBoundingClientRect();
    const scale = image.naturalWidth / width;
    cells ??= cellsOf(url);
    caption.textContent = cellAt(await cells, (clientX - left) * scale, (clientY - top) * scale) ?? hint;
  };
  const image = html("img", { src: url, alt: `Heat map of the errors in ${file}`, pointermove: read, pointerdown: read });
  return html("figure", { class: "heat" }, image, caption);
}
