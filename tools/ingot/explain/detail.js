// The pane that describes the choice.

const FATES = {
  folded: ["folded", "Computed while compiling, into a weight"],
  alias: ["alias", "It moves nothing: its value is already in memory"],
  control: ["control", "A branch or a loop, which the host steers"],
  unused: ["unused", "No output or write depends on it"],
};
const MOST_NODES = 400;

const facts = (pairs) =>
  pairs
    .filter(Boolean)
    .map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));

/** The sections that the reader has closed stay so from one choice to the next. */
const closedSections = new Set();
function section(title, ...contents) {
  const toggle = ({ target }) => closedSections[target.open ? "delete" : "add"](title);
  const open = closedSections.has(title) ? undefined : "";
  return html("details", { class: "section", open, toggle }, html("summary", {}, title), contents);
}

const heading = (entry, title) => [
  html("a", { class: "close", href: entry.link(), title: "Clear the choice (Esc)" }, "✕"),
  html("h2", {}, title),
];
const kernelLink = (entry, kernel) =>
  html(
    "a",
    { class: "mono", href: entry.link({ kernel: kernel.id }) },
    `${kernel.id} ${kernel.name}`,
  );
const moduleLink = (entry, module) => html("a", { href: entry.link({ module }) }, module);
const nodeLink = (entry, node) =>
  node.op ? html("a", { href: entry.link({ node: node.name }) }, node.name) : node.name;

function statement(entry, node, ...tags) {
  return html(
    "div",
    { class: "statement", title: `${node.module}\n${node.source}` },
    nodeLink(entry, node),
    ` = ${operatorOf(node)}(${node.arguments}) `,
    html("span", { class: "type" }, node.type),
    node.training && html("span", { class: "tag dim" }, node.training),
    tags,
  );
}

/** Says where each node ended up. */
function nodeListing(entry, nodes) {
  const tagsOf = (node) =>
    node.fate in FATES
      ? html("span", { class: "tag dim", title: FATES[node.fate][1] }, FATES[node.fate][0])
      : [
          node.kernels
            .slice(0, 3)
            .map((kernel) =>
              html(
                "a",
                { class: "tag", href: entry.link({ kernel: kernel.id }), title: kernel.name },
                `kernel ${kernel.id}`,
              ),
            ),
          node.kernels.length > 3 &&
            html("span", { class: "tag dim" }, `+${node.kernels.length - 3}`),
        ];
  return html(
    "div",
    { class: "listing mono" },
    nodes.slice(0, MOST_NODES).map((node) => statement(entry, node, tagsOf(node))),
    nodes.length > MOST_NODES &&
      html("div", { class: "dim" }, `… and ${nodes.length - MOST_NODES} more`),
  );
}

function costFacts(entry, kernels) {
  const [time, floor] = [entry.cost(kernels), entry.floor(kernels)];
  const flops = sum(kernels, (kernel) => entry.size(kernel.flops));
  const isTimed = kernels.some((kernel) => kernel.timed);
  const bound = kernels.length === 1 && kernels[0].timed?.bound;
  return facts([
    kernels.length !== 1 && ["Launches", kernels.length],
    isTimed && ["Time", timeText(time)],
    isTimed &&
      kernels.length < entry.kernels.length && ["Share", percent(time / entry.cost(entry.kernels))],
    floor > 0 && [bound ? `Floor (${bound})` : "Floor", timeText(floor)],
    floor > 0 && ["Time / floor", `${(time / floor).toFixed(1)}×`],
    ["Traffic", bytesText(sum(kernels, (kernel) => entry.size(kernel.bytes)))],
    flops > 0 && ["Products", flopsText(flops)],
  ]);
}

function fragment(entry, kernel) {
  const nameOf = (index) => entry.nodes[index];
  return html(
    "div",
    { class: "listing mono" },
    entry.isDerived && html("div", { class: "comment" }, "# differentiates or recomputes"),
    kernel.inputs
      .map(nameOf)
      .map((node) =>
        html(
          "div",
          { class: "statement" },
          html("span", { class: "keyword" }, "given "),
          nodeLink(entry, node),
          " ",
          html("span", { class: "type" }, node.type),
        ),
      ),
    kernel.nodes.map((node) => statement(entry, node)),
    html(
      "div",
      { class: "statement" },
      html("span", { class: "keyword" }, "return "),
      kernel.outputs.map((index) => nameOf(index).name).join(", "),
    ),
  );
}

function refusals(entry, kernel) {
  const MOST = 6;
  const items = (links, arrow, subject) => [
    links
      .slice(0, MOST)
      .map(({ kernel: other, reason }) =>
        html(
          "li",
          {},
          html("span", { class: "dim" }, arrow),
          kernelLink(entry, other),
          html("div", {}, `${subject}: ${reason}.`),
        ),
      ),
    links.length > MOST && html("li", { class: "dim" }, `… and ${links.length - MOST} more`),
  ];
  return html(
    "ul",
    {},
    items(kernel.producers, "← reads ", "This kernel did not join it"),
    items(kernel.consumers, "→ feeds ", "It did not join this kernel"),
  );
}

function sourceLines(entry, lines) {
  return [...new Set(lines)]
    .filter(Boolean)
    .map((line) => lineRow(entry, line, "row", html("small", {}, line.file.split("/").at(-1))));
}

function codeSection(entry, kernel) {
  const { code, language } = entry.data;
  if (Object.hasOwn(code, kernel.symbol))
    return section(
      `Generated ${language}`,
      html("pre", { id: "code", class: "listing" }, highlight(code[kernel.symbol].trimEnd())),
    );
  return (
    !language &&
    kernel.symbol &&
    section(
      "Generated code",
      html(
        "p",
        { class: "dim" },
        "A library holds only machine code. Explain its archive to see the source.",
      ),
    )
  );
}

function describeKernel(entry, kernel) {
  const alike = entry.kernels.filter((other) => kernel.symbol && other.symbol === kernel.symbol);
  return [
    heading(entry, [dot(kernel.kind), " ", kernel.name]),
    html(
      "p",
      { class: "dim" },
      `Kernel ${kernel.id}`,
      kernel.module && [" in ", moduleLink(entry, kernel.module)],
      kernel.symbol && [html("br", {}), "Profilers show ", html("code", {}, kernel.symbol)],
      alike.length > 1 && [
        ", which has ",
        html("a", { href: entry.link({ symbol: kernel.symbol }) }, `${alike.length} launches`),
      ],
      kernel.schedules && [
        html("br", {}),
        "Schedule: ",
        html("code", {}, kernel.schedules.join(", ")),
      ],
    ),
    html("dl", {}, costFacts(entry, [kernel])),
    kernel.nodes.length > 0 && section("Graph fragment", fragment(entry, kernel)),
    kernel.nodes.some((node) => node.lines.length) &&
      section(
        "Source",
        sourceLines(
          entry,
          kernel.nodes.map((node) => node.lines.at(-1)),
        ),
      ),
    kernel.producers.length + kernel.consumers.length > 0 &&
      section("Why its neighbours did not fuse", refusals(entry, kernel)),
    codeSection(entry, kernel),
  ];
}

/** A module, a line, a node, or the launches of one function. */
function describeGroup(entry, { module, line, node, symbol, nodes, kernels }) {
  const list = [...kernels];
  const functions = new Set(list.map((kernel) => kernel.symbol));
  return [
    heading(entry, module ?? line?.key ?? node?.name ?? symbol),
    line?.text &&
      html(
        "pre",
        { class: "listing statement", style: "margin-top: 8px; text-indent: 0" },
        line.text,
      ),
    node &&
      html("p", { class: "dim" }, node.op, node.module && [" in ", moduleLink(entry, node.module)]),
    list.length > 0 && [
      html("dl", {}, costFacts(entry, list)),
      section("Kernels", symbolRows(entry, list)),
    ],
    node?.lines.length > 0 && section("Stack", sourceLines(entry, node.lines)),
    !symbol && section(plural(nodes.length, "node"), nodeListing(entry, nodes)),
    symbol &&
      list[0].nodes.length > 0 &&
      section("Graph fragment of the first", fragment(entry, list[0])),
    functions.size === 1 && codeSection(entry, list[0]),
  ];
}

function showDetail({ entry, selection }) {
  if (selection.kernel) fill($("detail"), describeKernel(entry, selection.kernel));
  else
    fill($("detail"), selection.isEmpty ? describeEntry(entry) : describeGroup(entry, selection));
  $("detail").scrollTop = 0;
}
