// A run's commands, each with a button that copies it.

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

function copyable(command) {
  const code = html("code", {}, command);
  const answer = html("span", { class: "answer", "aria-live": "polite" });
  let timer;
  const click = async () => {
    const copied = await copyText(code);
    clearTimeout(timer);
    answer.replaceChildren(copied ? html("span", { class: "good" }, "Copied") : "Not copied. Press Ctrl+C or ⌘C.");
    if (copied) timer = setTimeout(() => answer.replaceChildren(), CONFIRMATION_MS);
  };
  return [code, html("button", { type: "button", click, "aria-label": `Copy ${command}` }, "Copy"), answer];
}

const commandList = (run) =>
  definitions(run.commands.map(([purpose, words]) => [purpose, copyable(words)]), "commands");
