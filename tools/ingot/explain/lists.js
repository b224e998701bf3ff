// The three lists: modules, source lines and kernels.

const rowClass = (chosen, related) => `row ${chosen ? "chosen" : related ? "related" : ""}`;
const figure = (width, text, title) =>
  html("span", { class: "figure", style: `min-width: ${width}ch`, title }, text);
const dot = (kind) => html("span", { class: "dot", style: kindStyle(kind), title: kind });

/** The cost of some kernels as a share of `full`, with their floor drawn over it. */
function bar(entry, kernels, full) {
  const part = (name, value) =>
    html("span", { class: name, style: `width: ${Math.min(100, (100 * value) / (full || 1))}%` });
  const [cost, floor] = [entry.cost(kernels), entry.floor(kernels)];
  const title = floor ? `${timeText(cost)}, against a floor of ${timeText(floor)}` : undefined;
  return html(
    "span",
    { class: "bar", title },
    part("", cost),
    floor > 0 && part("floor", Math.min(floor, cost)),
  );
}

/** The end of a long path says the most, so it is cut at the start. */
const pathLine = (path) => html("div", { class: "path dim" }, html("bdi", {}, path || "\u00a0"));

function kernelRow(entry, kernel, full, selection) {
  return html(
    "a",
    {
      class: rowClass(selection?.kernel === kernel),
      href: entry.link({ kernel: kernel.id }),
      title: `${kernel.name}\n${kernel.module}`,
    },
    figure(3, kernel.id),
    dot(kernel.kind),
    html(
      "div",
      { class: "grow" },
      html("div", { class: "mono" }, kernel.name),
      pathLine(kernel.module),
    ),
    bar(entry, [kernel], full),
    figure(8, entry.costText([kernel])),
  );
}

/** A row for each distinct kernel, the costliest first. */
function symbolRows(entry, kernels, selection) {
  const groups = [...groupBy(kernels, (kernel) => kernel.symbol ?? kernel.name)];
  groups.sort((a, b) => entry.cost(b[1]) - entry.cost(a[1]));
  const total = entry.cost(entry.kernels) || 1;
  return groups.map(([symbol, alike]) =>
    html(
      "a",
      {
        class: rowClass(selection?.symbol === symbol || alike.includes(selection?.kernel)),
        href: entry.link(alike.length > 1 ? { symbol } : { kernel: alike[0].id }),
        title: symbol,
      },
      figure(4, `${alike.length}×`),
      dot(alike[0].kind),
      html(
        "div",
        { class: "grow" },
        html("div", { class: "mono" }, alike[0].name),
        pathLine(alike[0].module),
      ),
      bar(entry, alike, entry.cost(groups[0][1])),
      figure(8, entry.costText(alike)),
      figure(5, percent(entry.cost(alike) / total)),
    ),
  );
}

function showKernels({ entry, selection, scope, grouped }) {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const matches = (kernel) => {
    const text = [
      kernel.symbol ?? kernel.name,
      ...kernel.origins.flatMap((o) => [o.op, o.module]),
    ].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  };
  const shown = entry.kernels.filter((kernel) => (!scope || scope.has(kernel)) && matches(kernel));
  const full = entry.fullBar(shown);
  fill(
    $("kernels-count"),
    shown.length < entry.kernels.length && [
      `${shown.length} of `,
      html(
        "a",
        { href: entry.link(), title: "Show all", click: () => ($("search").value = "") },
        `all ${entry.kernels.length}`,
      ),
    ],
  );
  fill(
    $("kernels"),
    grouped
      ? symbolRows(entry, shown, selection)
      : shown.map((kernel) => kernelRow(entry, kernel, full, selection)),
    !shown.length && html("p", { class: "empty" }, "No kernel."),
  );
}

function showModules(state) {
  const { entry, selection, opened } = state;
  const related = new Set(selection.module ? [] : selection.nodes.map((node) => node.module));
  const focus = selection.module ?? selection.kernel?.module ?? selection.node?.module ?? "";

  // A bar compares a module with its siblings.
  const rows = (module, depth, isAlone, full) => {
    // Unless the reader has said otherwise, open the way to the choice, and what has no rival.
    const isOpen =
      opened.get(module.path) ?? (isAlone || (module.path !== "" && isWithin(focus, module.path)));
    const isRelated = isOpen
      ? related.has(module.path)
      : [...related].some((path) => isWithin(path, module.path));
    const toggle = () => {
      opened.set(module.path, !isOpen);
      showModules(state);
    };
    const parents = module.children.filter((child) => child.children.length);
    const largest = most(module.children, (child) => entry.cost(child.kernels));
    return [
      html(
        "div",
        {
          class: rowClass(selection.module === module.path, isRelated),
          style: `padding-left: ${4 + 12 * depth}px`,
        },
        module.children.length
          ? html(
              "button",
              {
                class: "toggle",
                click: toggle,
                "aria-expanded": isOpen,
                "aria-label": module.label,
              },
              isOpen ? "▾" : "▸",
            )
          : html("span", { class: "toggle" }),
        html(
          "a",
          {
            class: "grow",
            href: entry.link(module.path ? { module: module.path } : {}),
            title: module.path,
          },
          module.label,
        ),
        module.kernels.length > 0 && [
          bar(entry, module.kernels, full),
          figure(8, entry.costText(module.kernels)),
        ],
      ),
      isOpen &&
        module.children.map((child) => rows(child, depth + 1, parents.length === 1, largest)),
    ];
  };
  fill($("modules-unit"), entry.profile ? "by time" : "by memory traffic");
  fill($("modules"), rows(entry.root, 0, true, entry.cost(entry.kernels)));
}

function lineRow(entry, line, className, extra) {
  return html(
    "a",
    { class: className, href: entry.link({ line: line.key }), title: `${line.key}\n${line.text}` },
    figure(4, line.line),
    html(
      "span",
      { class: "grow mono" },
      line.text || [...new Set([...line.nodes].map(operatorOf))].join(", "),
    ),
    extra,
  );
}

const operatorOf = (node) => node.op.replace(/^aten\.|\.default$/g, "");

function showSource({ entry, selection }) {
  const own = new Set(selection.nodes.map((node) => node.lines.at(-1)));
  const callers = new Set(selection.nodes.flatMap((node) => node.lines));
  const files = [...groupBy(entry.lines.values(), (line) => line.file)].map(([file, lines]) =>
    html(
      "div",
      {},
      html("div", { class: "file grow", title: file }, file),
      lines
        .sort((a, b) => a.line - b.line)
        .map((line) => {
          const className = rowClass(selection.line === line, own.has(line));
          return lineRow(
            entry,
            line,
            className +
              (callers.has(line) && !own.has(line) && selection.line !== line ? " caller" : ""),
          );
        }),
    ),
  );
  fill(
    $("source"),
    files,
    !files.length && html("p", { class: "empty" }, "The archive has no stack traces."),
  );
}
