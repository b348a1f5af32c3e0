// Which view shows, and the ways between the views.

const VIEWS = new Map([["runs", showTable], ["speed", showSpeed], ["plots", showPlots]]);
const currentView = () => (VIEWS.has(chosen("view")) ? chosen("view") : "runs");

function prepareRuns() {
  for (const run of data.runs) {
    run.id = `${run.family}/${run.name}/${run.kernel}`;
    run.words = `${run.id} ${run.device} ${run.status} ${run.reason}`.toLowerCase();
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
  VIEWS.get(currentView())(matchingRuns());
}

// A step in the browser's history, unlike a filter or a sort.
function showView(view) {
  if (view === currentView()) return;
  history.pushState(null, "", location.href);
  choose({ view: view === "runs" ? "" : view, run: "" });
  refresh();
}

// The run in the address opens, whatever the filters would hide.
function followAddress() {
  readAddress();
  const id = chosen("run");
  const run = data.runs.find((run) => run.id === id);
  if (run) choose({ view: "", ...(matchingRuns().includes(run) ? {} : NO_FILTERS) });
  opened.clear();
  refresh();
  if (run) return openRun(run);
  if (id) {
    choose({ run: id }); // a reload may find it
    byId("notice").append("This page has no run ", html("code", {}, id), ". It has not run, or has left the config.");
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
  for (const button of byId("views").children) button.addEventListener("click", () => showView(button.value));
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
