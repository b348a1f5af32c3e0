// The table of runs. Only one page of it is ever in the document, which keeps thousands of runs quick.

const PAGE_ROWS = 100;

function scoreCell(run) {
  if (run.unscored) return html("span", { class: "bad" }, run.unscored);
  return run.score === null ? run.exact && html("span", { class: "quiet" }, "exact") : gauge(run.score);
}

function statusCell(run) {
  const otherJudge = run.judge && run.judge !== "kernelgold" && `judge: ${run.judge}`;
  const whose = run.ownVerdict ? "the program's own" : otherJudge;
  return [badge(run.status), whose && html("div", { class: "own" }, whose)];
}

function kernelCell(run) {
  const title = `Of ${count(run.ranked)} right kernels on this case and chip`;
  return [run.kernel, run.rank === 1 && run.ranked > 1 && html("span", { class: "tag", title }, "fastest")];
}

const deviceCell = (run) => html("span", { class: "device" }, run.device);

function caseCell(run) {
  const opener = { type: "button", class: "opener", "aria-expanded": opened.has(run) };
  return [
    html("button", opener, html("span", { class: "quiet" }, `${run.family}/`), run.name),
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

const opened = new Set();
const table = { runs: [], shown: [], page: 0, column: COLUMNS[0], descending: false };

// Runs that lack the figure come last, whichever way it is sorted.
function compareRuns(first, second) {
  const { key, unit } = table.column;
  const [a, b] = [key(first), key(second)];
  if (a == null || b == null) return (a == null) - (b == null) || first.place - second.place;
  if (unit && unit(first) !== unit(second)) return collator.compare(unit(first), unit(second));
  const order = typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b);
  return (table.descending ? -order : order) || first.place - second.place;
}

// The address names the run that was opened last, among those that show.
function rememberPlace() {
  const run = [...opened].findLast((run) => table.shown.includes(run));
  choose({ run: run?.id ?? "", page: table.page && !run ? String(table.page + 1) : "" });
}

const detailsRow = (run) => html("tr", { class: "opened" }, html("td", { colspan: COLUMNS.length }, runDetails(run)));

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
  const cells = COLUMNS.map((column) => html("td", { class: column.number && "number" }, column.cell(run)));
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

function showTable(runs) {
  table.column = COLUMNS.find((column) => column.name === chosen("sort").replace(/^-/, "")) ?? COLUMNS[0];
  table.descending = chosen("sort").startsWith("-");
  table.runs = [...runs].sort(compareRuns);
  const direction = table.descending ? "descending" : "ascending";
  for (const column of COLUMNS) column.header.setAttribute("aria-sort", column === table.column ? direction : "none");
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
  for (const column of COLUMNS) {
    const click = () => {
      const descending = column === table.column ? !table.descending : column.number;
      choose({ sort: `${descending ? "-" : ""}${column.name}`, page: "" });
      showTable(table.runs);
    };
    const button = html("button", { type: "button", click }, column.title);
    column.header = html("th", { scope: "col", class: column.number && "number" }, button);
  }
  byId("table").tHead.rows[0].append(...COLUMNS.map((column) => column.header));
  byId("table").addEventListener("keydown", moveFocus);
  byId("previous").addEventListener("click", () => turnPage(-1));
  byId("next").addEventListener("click", () => turnPage(1));
}
