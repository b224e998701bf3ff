// The page's state, which its address decides, and the keys.

const data = JSON.parse($("data").textContent);
const state = {
  entry: null,
  selection: null,
  /** The kernels that the list is narrowed to. Choosing one of them keeps the others in view. */
  scope: null,
  grouped: false,
  /** The modules that the reader has opened or closed. */
  opened: new Map(),
};

function buttons(labels, current, choose) {
  return labels.map((label) =>
    html("button", { "aria-pressed": label === current, click: () => choose(label) }, label),
  );
}

function showHeader({ entry }) {
  const { model, bench } = data;
  const names = model.entries.map((other) => other.name);
  document.title = `${data.title} · ingot explain`;
  fill($("title"), data.title);
  fill(
    $("entries"),
    names.length > 1 &&
      buttons(names, entry.name, (name) => (location.hash = new URLSearchParams({ entry: name }))),
  );
  fill(
    $("totals"),
    facts([
      ["Target", entry.target],
      ["Nodes", entry.operators.length],
      ["Launches", entry.kernels.length],
      ["Weights", bytesText(model.weight_bytes)],
      model.state_bytes > 0 && ["State", bytesText(model.state_bytes)],
      ["Workspace", bytesText(entry.size(entry.described.workspace))],
      model.saved_bytes > 0 && ["Saved for backward", bytesText(entry.size(model.saved_bytes))],
      entry.profile && ["One call", timeText(1000 * bench.median_ms)],
    ]),
  );
  fill(
    $("order"),
    buttons(["In order", "By cost"], state.grouped ? "By cost" : "In order", (label) => {
      state.grouped = label === "By cost";
      show();
    }),
  );
}

/** A profile holds only at its own sizes, so those stay fixed. */
function showSizes(entry) {
  const field = ({ name, min, max }) => {
    const input = ({ target }) => {
      if (target.value === "" || !target.checkValidity()) return;
      entry.sizes.set(name, Number(target.value));
      show();
    };
    const disabled = entry.profile ? "" : undefined;
    return html(
      "label",
      {},
      name,
      html("input", {
        type: "number",
        min: min ?? 0,
        max: max ?? undefined,
        value: entry.sizes.get(name),
        disabled,
        input,
      }),
    );
  };
  fill($("sizes"), entry.described.symbols.map(field));
}

/** Scrolls a list to its first marked row, unless that is in view. */
function reveal(list) {
  const row = list.querySelector(".chosen") ?? list.querySelector(".related");
  if (!row) return;
  const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom)
    list.scrollTop += inner.top - outer.top - outer.height / 3;
}

function show() {
  for (const part of [showHeader, showModules, showSource, showKernels, showDetail, showTimeline])
    part(state);
  for (const id of ["modules", "source", "kernels"]) reveal($(id));
}

function followAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const names = data.model.entries.map((entry) => entry.name);
  const name = [parameters.get("entry"), data.bench?.entry, names[0]].find((one) =>
    names.includes(one),
  );
  if (state.entry?.name !== name) {
    state.entry = new Entry(data, name);
    showSizes(state.entry);
  }
  const selection = (state.selection = state.entry.select(parameters));
  if (!selection.kernel) state.scope = selection.isEmpty ? null : selection.kernels;
  else if (!state.scope?.has(selection.kernel)) state.scope = null;
  show();
}

function step(by) {
  const rows = [...$("kernels").querySelectorAll("a.row")];
  const next = rows[rows.findIndex((row) => row.classList.contains("chosen")) + by];
  if (next) location.replace(next.getAttribute("href"));
}

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.ctrlKey || event.metaKey || event.altKey || (isTyping && event.target !== $("search")))
    return;
  if (event.key === "ArrowDown" || event.key === "ArrowUp")
    step(event.key === "ArrowDown" ? 1 : -1);
  else if (event.key === "/" && !isTyping) $("search").focus();
  else if (event.key === "Escape" && !isTyping) location.hash = state.entry.link();
  else return;
  event.preventDefault();
});
addEventListener("hashchange", followAddress);
$("search").addEventListener("input", () => showKernels(state));
followAddress();
new ResizeObserver(() => showTimeline(state)).observe($("timeline"));
