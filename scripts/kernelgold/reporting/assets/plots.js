// For each family, its speed and its scores over its cases. No two cases ever share an x.

const COLOURS = 8;
const SCORES_DRAWN = [1e-3, 1e6];

const seriesOf = (run) => `${run.kernel} on ${run.device}`;
const isPlotted = (run) => run.rank || run.score !== null || run.unscored;

// One place for each case: by its work if every case has a rate to tell it by, or else by its output.
function everyCase(runs) {
  const cases = [...grouped(runs, (run) => run.name)];
  const work = (run) => Number(((run.timing?.rate ?? 0) * (run.timing?.kernel_us ?? 0)).toPrecision(9));
  const size = cases.every(([, own]) => own.some(work)) ? work : (run) => run.elements;
  const sizes = cases.map(([name, own]) => [name, extent(own.map(size))[1]]).sort(([, a], [, b]) => a - b);
  const places = new Map(sizes.map(([name], index) => [name, index + 1]));
  return { title: "cases, smallest first", of: (run) => places.get(run.name), axis: () => slotAxis(places.size) };
}

function overField(field) {
  const axis = (values) =>
    extent(values)[0] > 0 ? logAxis(values, values.every(Number.isInteger) ? 2 : 10) : linearAxis(values);
  return { title: field, of: (run) => run.fields[field], axis, joins: true };
}

// Sets of two or more cases that differ in this field alone, the largest first. Each is named by the other fields.
function sweepsOf(runs, field, varying) {
  const others = varying.filter((other) => other !== field);
  const name = ({ fields }) => others.map((other) => `${other} ${fields[other] ?? "none"}`).join(", ");
  const length = (own) => distinct(own.map((run) => run.fields[field])).length;
  const sweeps = [...grouped(runs, name)].filter(([, own]) => length(own) > 1);
  return new Map(sweeps.sort(([, a], [, b]) => length(b) - length(a)));
}

function pointsOf(runs, measure, colours, describe) {
  return runs.map((run) => {
    const { y, look, text } = describe(run);
    const series = seriesOf(run);
    const title = `${run.name}\n${series}\n${run.status}, ${text}`;
    return { x: measure.of(run), y, look, series, colour: colours.get(series), title, link: linkTo(run) };
  });
}

function plot(name, title, caption, points, measure, rest) {
  const x = () => ({ title: measure.title, ...measure.axis(points.map((point) => point.x)) });
  const content = points.length
    ? [chart({ points, x: x(), ...rest() }), html("figcaption", { class: "quiet" }, caption)]
    : html("p", { class: "quiet" }, `Nothing to plot. ${caption}`);
  return html("figure", { class: name }, html("h3", {}, title), content);
}

// Rates are plotted if all have one in the same unit, and else times.
function speedPlot(runs, measure, colours) {
  const timedRuns = runs.filter((run) => run.rank);
  const units = distinct(timedRuns.map(({ timing }) => timing.rate && timing.rate_unit));
  const unit = units.length === 1 && units[0];
  const points = pointsOf(timedRuns, measure, colours, ({ timing, ownVerdict }) => ({
    y: unit ? timing.rate : timing.kernel_us,
    look: timing.shared ? "hollow" : "solid",
    text: `${ownVerdict ? "by the program's own verdict, " : ""}${timing.text}`,
  }));
  const caption = points.length
    ? "Runs that passed. Hollow: other jobs shared the device."
    : "No run here both passed and reported its own time.";
  return plot("speed", unit || !points.length ? "Rate" : "Kernel time", caption, points, measure, () => ({
    y: { title: unit || "µs", ...linearAxis(points.map((point) => point.y)) },
    joins: measure.joins,
  }));
}

function scorePlot(runs, measure, colours) {
  const scored = runs.filter((run) => run.score !== null || run.unscored);
  const points = pointsOf(scored, measure, colours, (run) => ({
    y: run.unscored ? Infinity : Math.min(Math.max(run.score, SCORES_DRAWN[0]), SCORES_DRAWN[1]),
    look: run.status === "PASS" ? "solid" : "cross",
    text: run.unscored || `score ${figure(run.score)}`,
  }));
  const finite = points.map((point) => point.y).filter(Number.isFinite);
  const left = runs.length - scored.length;
  const caption = [
    points.length && "Below the line is within the limit. A cross is a run that did not pass.",
    finite.length < points.length && "The top row failed without a score, such as by a NaN or a guard.",
    left && `No score for ${counted(left, "run")}: exact, or not compared.`,
  ];
  return plot("error", "Score", caption.filter(Boolean).join(" "), points, measure, () => ({
    y: { title: "score", ...logAxis([0.1, 2, ...finite], 10) },
    limit: 1,
  }));
}

function familyPlots(family, runs) {
  // Of all the family's runs, so that a kernel keeps its colour under any filter.
  const allSeries = distinct(data.runs.filter((run) => run.family === family && isPlotted(run)).map(seriesOf));
  const colours = new Map(allSeries.map((series, index) => [series, index % COLOURS]));
  const plotted = runs.filter(isPlotted);
  const keys = distinct(plotted.map(seriesOf)).map((series) =>
    html("li", { class: `colour-${colours.get(series)}` }, series),
  );
  const varying = distinct(plotted.flatMap((run) => Object.keys(run.fields))).filter((field) =>
    plotted.some((run) => run.fields[field] !== plotted[0].fields[field]),
  );
  const numeric = varying.filter((field) => plotted.every((run) => typeof run.fields[field] === "number"));
  const sweeps = new Map(numeric.map((field) => [field, sweepsOf(plotted, field, varying)]));
  const fields = numeric.filter((field) => sweeps.get(field).size);
  const figures = html("div", { class: "beside" });
  const rest = html("span");
  const drawFigures = (own, measure) =>
    figures.replaceChildren(speedPlot(own, measure, colours), scorePlot(own, measure, colours));
  const draw = () => {
    rest.replaceChildren();
    if (!over.value) return drawFigures(runs, everyCase(plotted));
    const own = sweeps.get(over.value);
    const names = [...own.keys()];
    const drawSweep = () => drawFigures(own.get(at.value), overField(over.value));
    const at = choice(`at.${family}`, names.map((name) => [name, name]), names[0], drawSweep);
    if (names[0]) rest.append(html("label", {}, "at ", at));
    drawSweep();
  };
  const over = choice(`over.${family}`, [["", "every case"], ...fields.map((field) => [field, field])], "", draw);
  draw();
  const heading = html("header", {}, html("h2", {}, family), html("label", {}, "over ", over), rest);
  return html("article", { class: "card" }, heading, html("ul", { class: "keys" }, keys), figures);
}

function showPlots(runs) {
  const cards = [...grouped(runs, (run) => run.family)].map(([family, own]) => familyPlots(family, own));
  byId("plots").replaceChildren(...(cards.length ? cards : ["No run matches"]));
}
