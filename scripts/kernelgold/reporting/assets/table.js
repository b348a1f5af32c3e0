// The table of runs. Only one page of it is ever in the document, which keeps thousands of runs quick.

const PAGE_ROWS = 100;
const FIELDS_AT_FIRST = 5;

function scoreCell(run) {
  if (run.unscored) return html("span", { class: "bad" }, run.unscored);
  return run.score === null ? run.exact && html("span", { class: "quiet" }, "exact") : gauge(run.score);
}

function statusCell(run) {
  const otherJudge = run.judge && run.judge !== "kernelgold" && `judge: ${run.judge}`;
  const whose = run.ownVerdict ? "the program's own" : otherJudge;
  const remarks = [whose, run.noLongerFails && `a known failure that ${NO_LONGER_FAILS}`].filter(Boolean);
  return [badge(run.status), remarks.map((remark) => html("div", { class: "own" }, remark))];
}

function kernelCell(run) {
  const title = `Of ${count(run.ranked)} right kernels on this case and chip`;
  return [breakable(run.kernel), run.rank === 1 && run.ranked > 1 && html("span", { class: "tag", title }, "fastest")];
}

const deviceCell = (run) => html("span", { class: "device" }, run.device);

function caseCell(run) {
  const opener = { type: "button", class: "opener", "aria-expanded": opened.has(run) };
  return [
    html("button", opener, html("span", { class: "quiet" }, breakable(`${run.family}/`)), html("wbr"), breakable(run.name)),
    run.reason && html("div", { class: "why" }, run.reason),
  ];
}

// `name` is the column's in the address. Figures with different units are not ranked against each other.
const COLUMNS = [
  { name: "status", title: "Status", key: (run) => data.statuses.indexOf(run.status), cell: statusCell },
  { name: "case", title: "Case", key: (run) => run.place, cell: caseCell },
  { name: "kernel", title: "Kernel", key: (run) => run.kernel, cell: kernelCell },
  { name: "device", title: "Device", key: (run) => run.device, cell: deviceCell },
  { name: "score", title: "Score", number: true, key: (run) => (run.unscored ? Infinity : run.score), cell: scoreCell },
  {
    name: "time",
    title: "Kernel time",
    number: true,
    key: (run) => run.timing?.kernel_us,
    cell: (run) => timed(run, run.timing?.kernel_us, "µs"),
  },
  {
    name: "rate",
    title: "Rate",
    number: true,
    key: (run) => run.timing?.rate,
    unit: (run) => run.timing.rate_unit,
    cell: (run) => timed(run, run.timing?.rate, run.timing?.rate_unit),
  },
];

const fieldColumn = (field) => ({
  name: `field.${field}`,
  title: field,
  field,
  key: (run) => run.fields[field],
  cell: (run) => String(run.fields[field] ?? ""),
});

// Unless the reader has chosen: those that vary within a family, first those that most runs have.
function shownFields(runs) {
  if (chosen("fields")) return allFields.filter((field) => chosen("fields").split(",").includes(field));
  const families = new Set(runs.map((run) => run.family));
  const weights = new Map();
  for (const [family, { fields, size }] of SWEPT) {
    if (families.has(family)) fields.forEach((field) => weights.set(field, (weights.get(field) ?? 0) + size));
  }
  const usual = [...weights.keys()].sort((a, b) => weights.get(b) - weights.get(a)).slice(0, FIELDS_AT_FIRST);
  return allFields.filter((field) => usual.includes(field) || chosen("sort").endsWith(`field.${field}`));
}

const SWEPT = [...grouped(data.runs, (run) => run.family)].map(([family, runs]) => [
  family,
  { fields: varyingFields(runs), size: runs.length },
]);

const opened = new Set();
const table = { runs: [], shown: [], page: 0, columns: COLUMNS, column: COLUMNS[0], descending: false };
const lookOf = (column) => (column.number ? "number" : column.field ? "field" : `of-${column.name}`);

// Runs that lack the figure come last, whichever way it is sorted.
function compareRuns(first, second) {
  const { key, unit } = table.column;
  const [a, b] = [key(first), key(second)];
  if (a == null || b == null) return (a == null) - (b == null) || first.place - second.place;
  if (unit && unit(first) !== unit(second)) return collator.compare(unit(first), unit(second));
  const order = typeof a === "string" || typeof b === "string" ? collator.compare(a, b) : (a > b) - (a < b);
  return (table.descending ? -order : order) || first.place - second.place;
}

// The address names the run that was opened last, among those that show.
function rememberPlace() {
  const run = [...opened].findLast((run) => table.shown.includes(run));
  choose({ run: run?.id ?? "", page: table.page && !run ? String(table.page + 1) : "" });
}

const detailsRow = (run) => html("tr", { class: "opened" }, html("td", { colspan: table.columns.length }, runDetails(run)));

// A run that opens in the lower half of the window moves up, until all of it shows or its row is at the top.
function reveal(row) {
  const { top } = row.getBoundingClientRect();
  const hidden = row.nextElementSibling.getBoundingClientRect().bottom - innerHeight;
  if (hidden > 0 && top > innerHeight / 2) scrollBy(0, Math.min(hidden, top));
}

function toggleRun(run, row) {
  if (opened.delete(run)) {
    row.nextElementSibling.remove();
  } else {
    opened.add(run);
    row.after(detailsRow(run));
    reveal(row);
  }
  row.querySelector(".opener").setAttribute("aria-expanded", opened.has(run));
  rememberPlace();
}

function runRow(run) {
  const cells = table.columns.map((column) =>
    html("td", { class: lookOf(column), "data-field": column.field }, column.cell(run)),
  );
  const click = (event) => {
    const selectsText = !getSelection().isCollapsed && !event.target.closest("button");
    if (!selectsText) toggleRun(run, event.currentTarget);
  };
  return html("tr", { class: "run", "data-run": run.id, click }, cells);
}

function showPage(page) {
  const first = page * PAGE_ROWS;
  const shown = table.runs.slice(first, first + PAGE_ROWS);
  const rows = shown.flatMap((run) => (opened.has(run) ? [runRow(run), detailsRow(run)] : [runRow(run)]));
  table.page = page;
  table.shown = shown;
  rememberPlace();
  byId("table").tBodies[0].replaceChildren(...rows);
  byId("range").textContent = shown.length
    ? `${count(first + 1)}–${count(first + shown.length)} of ${count(table.runs.length)}`
    : "No run matches";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_ROWS >= table.runs.length;
  byId("previous").hidden = byId("next").hidden = table.runs.length <= PAGE_ROWS;
}

function columnHeader(column) {
  const click = () => {
    const descending = column === table.column ? !table.descending : column.number;
    choose({ sort: `${descending ? "-" : ""}${column.name}`, page: "" });
    showTable(table.runs);
    byId("table").querySelector('th:not([aria-sort="none"]) button').focus();
  };
  const direction = column !== table.column ? "none" : table.descending ? "descending" : "ascending";
  const button = html("button", { type: "button", click }, column.title);
  return html("th", { scope: "col", class: column.number && "number", "aria-sort": direction }, button);
}

function showTable(runs) {
  const fields = shownFields(runs);
  for (const box of byId("columns").querySelectorAll("input")) box.checked = fields.includes(box.value);
  table.columns = [...COLUMNS.slice(0, 2), ...fields.map(fieldColumn), ...COLUMNS.slice(2)];
  table.column = table.columns.find((column) => column.name === chosen("sort").replace(/^-/, "")) ?? COLUMNS[0];
  table.descending = chosen("sort").startsWith("-");
  table.runs = [...runs].sort(compareRuns);
  byId("table").tHead.rows[0].replaceChildren(...table.columns.map(columnHeader));
  byId("rules").replaceChildren(...sharedRules(runs));
  showPage(Math.max(0, Math.min(parseInt(chosen("page")) || 1, Math.ceil(runs.length / PAGE_ROWS)) - 1));
}

function openRun(run) {
  const index = table.runs.indexOf(run);
  opened.add(run);
  showPage(Math.floor(index / PAGE_ROWS));
  const opener = byId("table").querySelectorAll(".opener")[index % PAGE_ROWS];
  opener.focus();
  opener.closest("tr").scrollIntoView();
}

function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches(".opener")) return;
  const openers = [...byId("table").querySelectorAll(".opener")];
  const next = openers.indexOf(event.target) + step;
  (next < 0 ? byId("search") : openers[next])?.focus();
  event.preventDefault();
}

function turnPage(step) {
  showPage(table.page + step);
  byId("table").querySelector(".opener").focus();
}

function setUpTable() {
  const change = () => {
    const fields = [...byId("columns").querySelectorAll(":checked")].map((box) => box.value);
    choose({ fields: fields.join(",") || "-" });
    showTable(table.runs);
  };
  const boxes = allFields.map((field) => html("label", {}, html("input", { type: "checkbox", value: field }), field));
  filled(byId("columns").lastChild, { change }, boxes);
  byId("table").addEventListener("keydown", moveFocus);
  byId("previous").addEventListener("click", () => turnPage(-1));
  byId("next").addEventListener("click", () => turnPage(1));
}
