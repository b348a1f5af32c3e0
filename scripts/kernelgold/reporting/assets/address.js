// What the reader has chosen, kept in the address: #FAMILY/CASE/KERNEL?view=speed&status=FAIL,CRASH

const state = new Map();
const chosen = (key) => state.get(key) ?? "";

// Not URLSearchParams, which would read the + in a name as a space.
const encoded = (text) => encodeURIComponent(text).replace(/%2[BCF]/g, decodeURIComponent);

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function splitAt(text, mark) {
  const [first, ...rest] = text.split(mark);
  return [first, rest.join(mark)];
}

function address(changes = {}) {
  const { run = "", ...rest } = { ...Object.fromEntries(state), ...changes };
  const pairs = Object.entries(rest).filter(([, value]) => value);
  return `#${encoded(run)}${pairs.length ? "?" : ""}${pairs.map((pair) => pair.map(encoded).join("=")).join("&")}`;
}

function readAddress() {
  const [run, query] = splitAt(location.hash.slice(1), "?");
  state.clear();
  for (const pair of query.split("&")) state.set(...splitAt(pair, "=").map(decoded));
  state.set("run", decoded(run));
}

function choose(changes) {
  for (const [key, value] of Object.entries(changes)) state.set(key, value);
  history.replaceState(history.state, "", address());
}

const linkTo = (run) => address({ view: "", page: "", run: run.id });
