// For each family, its speed and its scores over its cases. No two cases ever share an x.

const SCORES_DRAWN = [1e-3, 1e6];
const WIDE_RANGE = 100; // of speeds, beyond which the usual axis is logarithmic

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
    const { text, ...point } = describe(run);
    const series = seriesOf(run);
    const title = `${run.name}\n${series}\n${run.status}, ${text}`;
    return { ...point, x: measure.of(run), series, colour: colours.get(series), title, link: linkTo(run) };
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
function speedPlot(runs, measure, colours, scale) {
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
  const heights = points.map((point) => point.y);
  const [least, most] = extent(heights);
  const isLog = least > 0 && (scale ? scale === "log" : most > WIDE_RANGE * least);
  return plot("speed", unit || !points.length ? "Rate" : "Kernel time", caption, points, measure, () => ({
    y: { title: `${unit || "µs"}${isLog ? ", logarithmic" : ""}`, ...(isLog ? logAxis(heights, 10) : linearAxis(heights)) },
    joins: measure.joins,
  }));
}

function scorePlot(runs, measure, colours) {
  const scored = runs.filter((run) => run.score !== null || run.unscored);
  const points = pointsOf(scored, measure, colours, (run) => ({
    y: run.unscored ? Infinity : Math.min(Math.max(run.score, SCORES_DRAWN[0]), SCORES_DRAWN[1]),
    beyond: !run.unscored && (run.score > SCORES_DRAWN[1]) - (run.score < SCORES_DRAWN[0]),
    look: run.status === "PASS" ? "solid" : "cross",
    text: run.unscored || `score ${figure(run.score)}`,
  }));
  const finite = points.map((point) => point.y).filter(Number.isFinite);
  const left = runs.length - scored.length;
  const caption = [
    points.length && "Below the line is within the limit. A cross is a run that did not pass.",
    finite.length < points.length && "The top row failed without a score, such as by a NaN or a guard.",
    points.some((point) => point.beyond) && "An arrow marks a score beyond the axis.",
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
  const colours = new Map(allSeries.map((series, index) => [series, index]));
  const cases = runs.filter((run) => !run.search);
  const plotted = cases.filter(isPlotted);
  const varying = varyingFields(plotted);
  const numeric = varying.filter((field) => plotted.every((run) => typeof run.fields[field] === "number"));
  const sweeps = new Map(numeric.map((field) => [field, sweepsOf(plotted, field, varying)]));
  const fields = numeric.filter((field) => sweeps.get(field).size);
  const [figures, slices] = [html("div"), html("span")];
  let at;
  const pair = (all, measure, name) => {
    const own = all.filter(keys.isShown);
    const plots = [speedPlot(own, measure, colours, scale.value), scorePlot(own, measure, colours)];
    return html("div", {}, name && html("h3", { class: "slice" }, name), html("div", { class: "beside" }, plots));
  };
  const draw = () => {
    if (!over.value) return figures.replaceChildren(pair(cases, everyCase(plotted)));
    const shown = [...sweeps.get(over.value)].filter(([name]) => !at.value || name === at.value);
    figures.replaceChildren(...gradually(shown, ([name, own]) => pair(own, overField(over.value), name), "slices", 6));
  };
  const chooseField = () => {
    const names = [...(sweeps.get(over.value)?.keys() ?? [])].filter(Boolean);
    at = choice(`at.${family}`, [["", "every slice"], ...names.map((name) => [name, name])], "", draw);
    slices.replaceChildren(names.length > 1 ? html("label", {}, "at ", at) : "");
    draw();
  };
  const keys = seriesKeys(family, plotted, colours, draw);
  const over = choice(`over.${family}`, [["", "every case"], ...fields.map((field) => [field, field])], "", chooseField);
  const scale = choice(`scale.${family}`, [["", "automatic"], ["linear", "linear"], ["log", "logarithmic"]], "", draw);
  chooseField();
  const controls = [html("label", {}, "over ", over), slices, html("label", {}, "speed axis ", scale)];
  return html("article", { class: "card" }, html("header", {}, html("h2", {}, family), controls), keys.list, figures);
}

function showPlots(runs) {
  const families = [...grouped(runs, (run) => run.family)];
  const cards = gradually(families, ([family, own]) => familyPlots(family, own), "families");
  byId("plots").replaceChildren(...(families.length ? cards : ["No run matches"]));
}
