// Which runs the views show.

const NO_FILTERS = { status: "", search: "", family: "", kernel: "" };
const namedStatuses = () => chosen("status").toUpperCase().split(",").filter(Boolean);
const presentStatuses = data.statuses.filter((status) => data.runs.some((run) => run.status === status));
const chosenStatuses = () => namedStatuses().filter((status) => presentStatuses.includes(status));
const notify = (...words) => byId("notice").append(html("p", {}, words));

function runsOfAnyStatus() {
  const tests = searchTerms().map(testOf);
  const [family, kernel] = [chosen("family"), chosen("kernel")];
  return data.runs.filter(
    (run) =>
      (!family || run.family === family) && (!kernel || run.kernel === kernel) && tests.every((test) => test(run)),
  );
}

function explainFilters(runs) {
  for (const status of namedStatuses().filter((status) => !presentStatuses.includes(status))) {
    const why = data.statuses.includes(status) ? "No run has the status" : "There is no status";
    notify(`${why} ${status}, so that filter is left out. These runs have ${presentStatuses.join(", ")}.`);
  }
  for (const name of runs.length ? [] : unknownFields()) {
    notify(`No case has a field ${name}. The fields are ${allFields.join(", ")}.`);
  }
}

function matchingRuns() {
  const statuses = chosenStatuses();
  return runsOfAnyStatus().filter((run) => !statuses.length || statuses.includes(run.status));
}

// A status counts the runs that the other filters leave.
function showFilters() {
  const byStatus = grouped(runsOfAnyStatus(), (run) => run.status);
  const statuses = chosenStatuses();
  for (const button of byId("statuses").children) {
    button.setAttribute("aria-pressed", statuses.includes(button.value));
    button.firstChild.textContent = `${count(byStatus.get(button.value)?.length ?? 0)} ${button.value}`;
  }
  for (const key of ["family", "kernel"]) {
    // An address from another page may name one that this page lacks.
    const isListed = [...byId(key).options].some((option) => option.value === chosen(key));
    if (!isListed) byId(key).append(html("option", { value: chosen(key) }, chosen(key)));
  }
  for (const key of ["search", "family", "kernel"]) {
    if (byId(key).value !== chosen(key)) byId(key).value = chosen(key);
  }
}

function setUpFilters(refresh) {
  const filter = (changes) => {
    choose({ ...changes, page: "" });
    refresh();
  };
  for (const status of presentStatuses) {
    const click = () => {
      const statuses = new Set(chosenStatuses());
      if (!statuses.delete(status)) statuses.add(status);
      filter({ status: [...statuses].join(",") });
    };
    byId("statuses").append(html("button", { type: "button", value: status, click }, badge(status)));
  }
  for (const key of ["family", "kernel"]) {
    const names = distinct(data.runs.map((run) => run[key])).sort(collator.compare);
    const change = () => filter({ [key]: byId(key).value });
    filled(byId(key), { change }, names.map((name) => html("option", { value: name }, name)));
  }
  byId("search").addEventListener("input", () => filter({ search: byId("search").value }));
}
