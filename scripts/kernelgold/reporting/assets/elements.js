// The data, and the small parts that every view is built from. page.py joins the scripts into one module.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Strings become text nodes and are never parsed, so a log cannot bring markup into the page.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const collator = new Intl.Collator("en", { numeric: true });
const distinct = (values) => [...new Set(values)];
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const isAccepted = (run) => data.accepted.includes(run.status);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function figure(number) {
  if (number >= 1e6 || (number > 0 && number < 1e-3)) return number.toExponential(2);
  return number >= 100 || number === 0 ? count(number) : number.toPrecision(3);
}

// What a message has between backticks is set as code.
const withCode = (text) => text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? html("code", {}, piece) : piece));

// A name wraps between its parts, and so not inside a number.
const BETWEEN_PARTS = /(?<=\/|_\d+_)|(?<=_)(?=[a-z]+\d*_\d)|(?=\+)/i;
const breakable = (name) => name.split(BETWEEN_PARTS).flatMap((piece, index) => [index && html("wbr"), piece]);

// Cards for a long list, a few at a time.
function gradually(items, cardOf, noun, atOnce = 12) {
  const list = html("div", { class: "stack" });
  const click = () => {
    list.append(...items.slice(list.childElementCount, list.childElementCount + atOnce).map(cardOf));
    more.hidden = list.childElementCount === items.length;
    more.textContent = `More ${noun} (${count(items.length - list.childElementCount)} left)`;
  };
  const more = html("button", { type: "button", class: "more", click });
  click();
  return [list, more];
}

const part = (title, ...content) => html("div", { class: "part" }, html("h3", {}, title), ...content);

function definitions(pairs, look) {
  const given = pairs.filter(([, value]) => value);
  return html("dl", { class: look }, given.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

// A list of [value, text] whose choice the address keeps under `key`.
function choice(key, options, usual, redraw) {
  const change = () => {
    choose({ [key]: select.value });
    redraw();
  };
  const select = html("select", { change }, options.map(([value, text]) => html("option", { value }, text)));
  select.value = options.some(([value]) => value === chosen(key)) ? chosen(key) : usual;
  return select;
}

function timed(run, value, unit) {
  const shared = run.timing?.shared && html("abbr", { title: "Other jobs shared the device" }, "†");
  return value != null && [`${figure(value)} ${unit}`, html("span", { class: "dagger" }, shared)];
}

const badge = (status, text = status) => html("span", { class: `badge ${status}` }, text);

// A score, with a bar that is full at the limit.
function gauge(score) {
  const bar = html("span");
  bar.style.width = `${Math.min(score, 1) * 100}%`;
  const level = score > 1 ? "beyond" : "within";
  return html("span", { class: `gauge ${level}` }, figure(score), html("span", { class: "track" }, bar));
}
