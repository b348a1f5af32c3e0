// What a sweep's failures share, and its statuses over any two fields.

const MOST_BINS = 24;
const RULES_AT_FIRST = 5;

const worstOf = (runs) => data.statuses.find((status) => runs.some((run) => run.status === status));
const hasFailed = (run) => !isAccepted(run) && run.status !== "STALE";

// sharing.py finds a rule for each kernel and kind of failure, among all of that kernel's runs.
function sharedRules(runs) {
  const failed = runs.filter((run) => run.kind);
  const groups = [...grouped(failed, (run) => `${run.family}/${run.kernel}/${run.kind}`).values()];
  const items = groups
    .filter((own) => own[0].alike > 1)
    .sort((a, b) => b[0].alike - a[0].alike)
    .map(([{ family, kernel, kind, rule, alike, isEveryCase }]) => {
      const link = address({ ...NO_FILTERS, view: "grid", family, kernel, run: "", page: "" });
      const share = isEveryCase ? "no case passes" : "no simple rule separates them from the passes";
      const words = rule ? ["they share ", html("strong", {}, rule)] : share;
      return html("li", {}, html("a", { href: link }, `${family}, ${kernel}`), `: ${count(alike)} with ${kind}; `, words);
    });
  if (!items.length) return [];
  const rest = items.splice(RULES_AT_FIRST);
  const more = rest.length && html("details", {}, html("summary", {}, `${count(rest.length)} more`), html("ul", {}, rest));
  return [html("div", { class: "rules" }, html("h2", {}, "What the failures share"), html("ul", {}, items), more)];
}

// A field's values in order. If they are many, neighbours share a place. `search` finds a place's runs.
function binsOf(runs, field) {
  if (!field) return { bins: [{ label: "all", search: "" }], of: () => 0 };
  const values = distinct(runs.map((run) => valueOf(run, field))).sort(inOrder);
  const size = Math.ceil(values.length / MOST_BINS);
  const bins = [...grouped(values.keys(), (index) => Math.floor(index / size)).values()].map((indices) => {
    const own = indices.map((index) => values[index]);
    const [first, last] = [own[0], own.at(-1)];
    const isRange = own.length > 1 && typeof first === "number";
    const search = isRange ? `${field}>=${first} ${field}<=${last}` : `${field}=${own.join(",")}`;
    return { label: own.length > 1 ? `${first} to ${last}` : String(first), search };
  });
  const places = new Map(values.map((value, index) => [value, Math.floor(index / size)]));
  return { bins, of: (run) => places.get(valueOf(run, field)) };
}

function gridCell(runs, conditions) {
  if (!runs) return html("td");
  const status = worstOf(runs);
  const { length } = withStatus(runs, status);
  const search = [chosen("search"), ...conditions].filter(Boolean).join(" ");
  const link = runs.length > 1 ? address({ view: "", page: "", family: runs[0].family, search }) : linkTo(runs[0]);
  const share = runs.length > 1 && html("small", {}, ` ${count(length)} of ${count(runs.length)}`);
  const title = `${conditions.join(" ").trim()}: ${count(length)} of ${counted(runs.length, "run")} ${status}`;
  return html("td", {}, html("a", { href: link, title, class: `badge ${status}` }, status, share));
}

function statusGrid(all, down, across) {
  const runs = all.filter((run) => [down, across].every((field) => !field || valueOf(run, field) !== undefined));
  const [rows, columns] = [binsOf(runs, down), binsOf(runs, across)];
  const cells = grouped(runs, (run) => `${rows.of(run)} ${columns.of(run)}`);
  const heading = (scope, field) => (bin) =>
    html("th", { scope }, field && html("span", { class: "quiet" }, `${field} `), bin.label);
  const body = rows.bins.map((row, i) => {
    const own = columns.bins.map((column, j) => gridCell(cells.get(`${i} ${j}`), [row.search, column.search]));
    return html("tr", {}, heading("row", down)(row), own);
  });
  const head = html("tr", {}, html("td"), columns.bins.map(heading("col", across)));
  return html("table", { class: "statuses" }, html("thead", {}, head), html("tbody", {}, body));
}

// The fields of the failures' rules come first, and then those with most values.
function familyGrid(family, runs) {
  const inRules = new Set(runs.flatMap((run) => run.rule?.match(/\w+/g) ?? []));
  const values = (field) => distinct(runs.map((run) => valueOf(run, field))).length;
  const weights = new Map([...varyingFields(runs), "kernel"].map((own) => [own, inRules.has(own) * 1e6 + values(own)]));
  const fields = [...weights.keys()].sort((a, b) => weights.get(b) - weights.get(a));
  const options = fields.map((field) => [field, field]);
  const place = html("div", { class: "wide", tabindex: 0 });
  const draw = () => place.replaceChildren(statusGrid(runs, down.value, across.value === down.value ? "" : across.value));
  const down = choice(`down.${family}`, options, fields[0], draw);
  const across = choice(`across.${family}`, options, fields[1] ?? fields[0], draw);
  draw();
  const labels = [html("label", {}, "Rows ", down), html("label", {}, "Columns ", across)];
  return html("article", { class: "card" }, html("header", {}, html("h2", {}, family), labels), sharedRules(runs), place);
}

function showGrids(runs) {
  const families = [...grouped(runs.filter((run) => !run.search), (run) => run.family)];
  families.sort(([, a], [, b]) => b.some(hasFailed) - a.some(hasFailed));
  const legend = "A cell has the worst status of its runs, and how many have it. Click a cell for its runs.";
  byId("grid").replaceChildren(
    html("p", { class: "quiet" }, families.length ? legend : "No run matches"),
    ...gradually(families, ([family, own]) => familyGrid(family, own), "families"),
  );
}
