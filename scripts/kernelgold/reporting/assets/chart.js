// A scatter chart in SVG. It knows of points and axes, and nothing of runs.

const NARROW = 640;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// A narrow one on a phone, where the text would shrink with the picture.
function frame() {
  const width = innerWidth < NARROW ? 360 : 600;
  return { width, height: 290, left: 62, right: width - 16, top: 14, bottom: 244 };
}

function label(value) {
  if (value && Math.abs(value) < 1e-3) return Number(value.toPrecision(3)).toExponential();
  return value >= 1000 && value % 1000 ? count(value) : compact.format(value).replace("B", "G");
}

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

// An axis has ticks, and `share`, which says how far along it a value lies.
function logAxis(values, base) {
  const log = (value) => Math.log(value) / Math.log(base);
  const [least, most] = extent(values).map(log);
  const room = Math.max(0.05 * (most - least), (1 - (most - least)) / 2);
  const share = (value) => (log(value) - least + room) / (most - least + 2 * room);
  const factors = base === 10 && most - least < 2.5 ? [1, 2, 5] : [1];
  const stride = Math.ceil((most - least + 1) / 8);
  const ticks = [];
  for (let power = Math.floor(least - room); power <= most + room; power += stride) {
    ticks.push(...factors.map((factor) => factor * base ** power));
  }
  return { ticks: ticks.filter((tick) => share(tick) >= 0 && share(tick) <= 1), share };
}

function roundStep(span) {
  const decade = 10 ** Math.floor(Math.log10(span / 5));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade * 5 >= span * 0.999);
}

function linearAxis(values) {
  const [least, most] = extent([0, ...values]);
  const step = roundStep(most - least || 1);
  const first = Math.floor(least / step);
  const steps = Math.floor(most / step) + 1 - first;
  const ticks = Array.from({ length: steps + 1 }, (_, i) => (first + i) * step);
  return { ticks, share: (value) => (value / step - first) / steps };
}

// For the places 1 to `slots`.
function slotAxis(slots) {
  const step = Math.max(1, roundStep(slots / 2));
  const ticks = Array.from({ length: Math.floor(slots / step) }, (_, i) => (i + 1) * step);
  return { ticks, share: (value) => (value - 0.5) / slots };
}

function grid(x, y, atX, atY) {
  const { left, right, top, bottom, height } = frame();
  return [
    x.ticks.map((tick) => [
      svg("line", { class: "grid", x1: atX(tick), x2: atX(tick), y1: top, y2: bottom }),
      svg("text", { x: atX(tick), y: bottom + 16, "text-anchor": "middle" }, label(tick)),
    ]),
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: atY(tick), y2: atY(tick) }),
      svg("text", { x: left - 6, y: atY(tick) + 4, "text-anchor": "end" }, label(tick)),
    ]),
    svg("text", { x: (left + right) / 2, y: height - 8, "text-anchor": "middle" }, x.title),
    svg("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, y.title),
  ].flat();
}

function trend(points, atX, atY) {
  const corners = [...points].sort((a, b) => a.x - b.x).map((point) => `${atX(point.x)},${atY(point.y)}`);
  return coloured(svg("polyline", { class: "trend", points: corners.join(" ") }), points[0].colour);
}

// Later series are drawn smaller and on top, so that two with the same result both show.
function marker(point, x, y) {
  const attributes = { class: `point ${point.look}` };
  // A cross is hard to hit by its strokes alone.
  const target = point.look === "cross" && svg("circle", { class: "target", cx: x, cy: y, r: 5 });
  const shape =
    point.look === "cross"
      ? svg("path", { ...attributes, d: `M${x - 4} ${y - 4}l8 8m0 -8l-8 8` })
      : svg("circle", { ...attributes, cx: x, cy: y, r: Math.max(4.8 - 1.5 * point.colour, 2.2) });
  const arrow = point.beyond && svg("path", { class: "clipped", d: `M${x - 4} ${y - 7 * point.beyond}h8l-4 ${-6 * point.beyond}z` });
  const link = svg("a", { href: point.link, tabindex: -1 }, svg("title", {}, point.title), target, shape, arrow);
  return coloured(link, point.colour);
}

// A point has x, y, series, colour, look ("solid", "hollow" or "cross"), title and link.
// `beyond` is 1 or -1 if its true y lies above or below the one that is drawn.
// Those with an infinite y stand in a row of their own, above the scale.
function chart({ points, x, y, limit, joins }) {
  const { width, height, left, right, top, bottom } = frame();
  const row = points.some((point) => point.y === Infinity) ? 22 : 0;
  const atX = (value) => left + x.share(value) * (right - left);
  const atY = (value) => (value === Infinity ? top + row / 2 : bottom - y.share(value) * (bottom - top - row));
  const layered = [...points].sort((a, b) => a.colour - b.colour);
  // In that row they would hide each other, so those with one x stand side by side.
  const offScale = grouped(layered.filter((point) => point.y === Infinity), (point) => point.x);
  const aside = (point) => {
    const same = point.y === Infinity ? offScale.get(point.x) : [point];
    return (same.indexOf(point) - (same.length - 1) / 2) * Math.min(11, 33 / same.length);
  };
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${y.title} over ${x.title}` },
    row && [
      svg("rect", { class: "off-scale", x: left, y: top, width: right - left, height: row }),
      svg("text", { class: "limit", x: left - 6, y: atY(Infinity) + 4, "text-anchor": "end" }, "failed"),
    ],
    grid(x, y, atX, atY),
    limit && [
      svg("line", { class: "limit", x1: left, x2: right, y1: atY(limit), y2: atY(limit) }),
      svg("text", { class: "limit", x: left + 4, y: atY(limit) - 5 }, "limit"),
    ],
    joins && [...grouped(points, (point) => point.series).values()].map((own) => trend(own, atX, atY)),
    svg("g", {}, layered.map((point) => marker(point, atX(point.x) + aside(point), atY(point.y)))),
  );
}
