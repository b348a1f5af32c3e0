// Commands and links, each with a button that copies it.

const CONFIRMATION_MS = 3000;

// A page that is served without TLS has no navigator.clipboard, but may copy what is selected.
async function copyText(node) {
  getSelection().selectAllChildren(node);
  try {
    await navigator.clipboard.writeText(node.textContent);
    return true;
  } catch {
    return document.execCommand("copy");
  }
}

// `copy` says whether it did.
function copyButton(text, label, copy) {
  const answer = html("span", { class: "answer", "aria-live": "polite" });
  let timer;
  const click = async () => {
    const copied = await copy();
    clearTimeout(timer);
    answer.replaceChildren(copied ? html("span", { class: "good" }, "Copied") : "Not copied. Press Ctrl+C or ⌘C.");
    if (copied) timer = setTimeout(() => answer.replaceChildren(), CONFIRMATION_MS);
  };
  return [html("button", { type: "button", click, "aria-label": label }, text), answer];
}

function copyable(command) {
  const code = html("code", {}, breakable(command));
  return [code, copyButton("Copy", `Copy ${command}`, () => copyText(code))];
}

// The link stays in sight only if the reader has to copy it.
function linkButton(text, fragment) {
  const code = html("code");
  const copy = async () => {
    code.textContent = new URL(fragment(), location.href).href;
    const copied = await copyText(code);
    if (copied) code.textContent = "";
    return copied;
  };
  return html("span", { class: "link" }, copyButton(text, null, copy), " ", code);
}

const commandList = (run) =>
  definitions(run.commands.map(([purpose, words]) => [purpose, copyable(words)]), "commands");
