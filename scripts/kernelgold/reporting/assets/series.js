// A plot's series, one for each kernel and device: their colours, and the keys that choose among them.

// These stay apart for most colour-blind readers. Later ones go round the hues by the golden angle.
const COLOURS = ["#2b7bd1", "#e08a00", "#009e73", "#cc62a0", "#7f6bd6", "#4fb8dc", "#9c7040", "#858b94"];
const colourOf = (index) => COLOURS[index] ?? `oklch(${[0.52, 0.72, 0.62][index % 3]} 0.19 ${(index * 137.508) % 360})`;

const seriesOf = (run) => `${run.kernel} on ${run.device}`;

function coloured(node, index) {
  node.style.setProperty("--colour", colourOf(index));
  return node;
}

// The address lists the hidden ones by their kernels' names.
function seriesKeys(family, runs, colours, redraw) {
  const key = `hide.${family}`;
  const hidden = new Set(chosen(key).split(","));
  const kernels = new Map(runs.map((run) => [seriesOf(run), run.kernel]));
  const show = (kernel, isShown) => hidden[isShown ? "delete" : "add"](kernel);
  const mark = () => keys.forEach((button) => button.setAttribute("aria-pressed", !hidden.has(button.value)));
  const button = (text, change, attributes) => {
    const click = () => {
      change();
      choose({ [key]: [...hidden].filter(Boolean).join(",") });
      mark();
      redraw();
    };
    return html("button", { type: "button", click, ...attributes }, text);
  };
  const keys = [...kernels].map(([series, kernel]) =>
    coloured(button(series, () => show(kernel, hidden.has(kernel)), { class: "key", value: kernel }), colours.get(series)),
  );
  const forAll = (text, isShown) => button(text, () => kernels.forEach((kernel) => show(kernel, isShown)));
  mark();
  const both = keys.length > 2 && [forAll("All", true), forAll("None", false)];
  const list = html("div", { class: "keys", role: "group", "aria-label": "Kernels to plot" }, keys, both);
  return { list, isShown: (run) => !hidden.has(run.kernel) };
}
