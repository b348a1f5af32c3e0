// Which view shows, and the ways between the views.

const VIEWS = new Map([
  ["runs", showTable],
  ["grid", showGrids],
  ["searches", showSearches],
  ["suites", showSuites],
  ["speed", showSpeed],
  ["plots", showPlots],
]);
const currentView = () => (VIEWS.has(chosen("view")) ? chosen("view") : "runs");

function prepareRuns() {
  for (const run of data.runs) {
    run.id = `${run.family}/${run.name}/${run.kernel}`;
    const choices = Object.values(run.fields).filter((value) => typeof value === "string");
    const remarks = [run.reason, run.noLongerFails && NO_LONGER_FAILS];
    run.words = [run.id, run.device, run.status, ...choices, ...remarks].join(" ").toLowerCase();
  }
  data.runs.sort((a, b) => collator.compare(a.id, b.id));
  data.runs.forEach((run, index) => (run.place = index));
}

function refresh() {
  byId("notice").replaceChildren();
  for (const button of byId("views").children) {
    button.setAttribute("aria-pressed", button.value === currentView());
    byId(button.value).hidden = button.value !== currentView();
  }
  showFilters();
  const runs = matchingRuns();
  explainFilters(runs);
  VIEWS.get(currentView())(runs);
}

// A step in the browser's history, unlike a filter or a sort.
function showView(view) {
  if (view === currentView()) return;
  history.pushState(null, "", location.href);
  choose({ view: view === "runs" ? "" : view, run: "" });
  refresh();
}

// An address may name a family or a case in place of a run. That becomes a filter, and a case's worst run opens.
function runNamed(id) {
  const runs = data.runs.filter((run) => `${run.id}/`.startsWith(`${id}/`));
  if (!runs.length || runs[0].id === id) return runs[0];
  const isCase = id === `${runs[0].family}/${runs[0].name}`;
  const search = isCase ? `case=${runs[0].name}` : id.includes("/") ? `${id}/` : "";
  choose({ ...NO_FILTERS, family: runs[0].family, search, run: "" });
  return isCase ? withStatus(runs, worstOf(runs))[0] : undefined;
}

// The run in the address opens, whatever the filters would hide.
function followAddress() {
  readAddress();
  const run = runNamed(chosen("run").replace(/\/$/, ""));
  const id = chosen("run");
  if (run) choose({ view: "", ...(matchingRuns().includes(run) ? {} : NO_FILTERS) });
  opened.clear();
  refresh();
  if (run) return openRun(run);
  if (id) {
    choose({ run: id }); // a reload may find it
    notify("This page has no run ", html("code", {}, id), ". It has not run, or has left the config.");
  }
  scrollTo(0, history.state?.scrolled ?? 0);
}

function leaveSearch(event) {
  if (event.isComposing || !["ArrowDown", "Enter"].includes(event.key)) return;
  event.preventDefault();
  showView("runs");
  const first = byId("table").querySelector(".opener");
  first?.focus();
  if (event.key === "Enter" && first?.getAttribute("aria-expanded") === "false") first.click();
}

function setUpNavigation() {
  const isEmpty = { searches: !data.runs.some((run) => run.search), suites: !data.suites.length };
  for (const button of byId("views").children) {
    button.hidden = isEmpty[button.value];
    button.addEventListener("click", () => showView(button.value));
  }
  byId("views").parentNode.append(linkButton("Copy link", address));
  byId("search").addEventListener("keydown", leaveSearch);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    byId("search").focus();
    event.preventDefault();
  });
  // The browser would scroll before a view is drawn, so Back finds its place here.
  history.scrollRestoration = "manual";
  addEventListener("click", (event) => event.target.closest("a") && history.replaceState({ scrolled: scrollY }, ""));
  addEventListener("hashchange", followAddress);
}

prepareRuns();
showHeading();
setUpTable();
setUpFilters(refresh);
setUpNavigation();
followAddress();
