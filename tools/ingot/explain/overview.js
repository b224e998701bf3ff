// What the detail pane shows while nothing is chosen.

const typeOf = ({ dtype, shape }) =>
  html("span", { class: "type" }, `${dtype}[${shape.join(", ")}]`);

/** A list that starts closed if it is long. */
function collapsible(title, rows) {
  const open = rows.length <= 12 ? "" : undefined;
  const listing = html(
    "div",
    { class: "listing mono" },
    rows.map((row) => html("div", { class: "statement" }, row)),
  );
  return rows.length > 0 && html("details", { open }, html("summary", {}, title), listing);
}

function describeTraining(entry) {
  const { training } = entry.data.model;
  const bytesOf = (value) => entry.size(value.bytes);
  const list = (kind) =>
    collapsible(
      `${plural(training[kind].length, "tensor")} ${kind}, ${bytesText(sum(training[kind], bytesOf))}`,
      training[kind]
        .toSorted((a, b) => bytesOf(b) - bytesOf(a))
        .map((value) => {
          const node = entry.nodeOf(value);
          const facts = ` ${bytesText(bytesOf(value))} ${node?.module ?? ""}`;
          return [
            node && nodeLink(entry, node),
            " ",
            typeOf(value),
            html("span", { class: "dim" }, facts),
          ];
        }),
    );
  return training && section("Between forward and backward", list("saved"), list("recomputed"));
}

function describeSharding(entry) {
  const { sharding } = entry.data.model;
  if (!sharding) return null;
  const collectives = sharding.collectives.filter((call) => call.entry === entry.name);
  const sent = bytesText(entry.size(sharding.sent_bytes[entry.name]));
  return section(
    `Sharding over ${sharding.mesh.map(({ name, size }) => `${name}=${size}`).join(", ")}`,
    collapsible(
      `${plural(collectives.length, "collective")}, in which a rank sends ${sent}`,
      collectives.map((call) => [
        call.kind,
        " ",
        typeOf(call),
        " ",
        moduleLink(entry, call.module),
        html("span", { class: "dim" }, ` ${call.cause}`),
      ]),
    ),
    collapsible(
      plural(sharding.tensors.length, "placed tensor"),
      sharding.tensors.map((tensor) => [
        tensor.name,
        " ",
        typeOf(tensor),
        " ",
        Object.values(tensor.placements).join(", "),
      ]),
    ),
  );
}

function describeEntry(entry) {
  const { inputs, outputs } = entry.described;
  const tensor = (word) => (item) => [
    html("span", { class: "keyword" }, word),
    ` ${item.name} `,
    typeOf(item),
  ];
  const fates = groupBy(entry.operators, (node) => node.fate);
  const count = (fate) => fates.get(fate)?.length ?? 0;
  const { profile } = entry;
  return [
    html("h2", {}, entry.name),
    html(
      "p",
      { class: "dim" },
      "Choose a module, a source line or a kernel. ",
      "↑ and ↓ step through the kernels, and Esc comes back here.",
    ),
    html("dl", {}, costFacts(entry, entry.kernels)),
    section(
      "Signature",
      collapsible(`${plural(inputs.length, "input")} and ${plural(outputs.length, "output")}`, [
        ...inputs.map(tensor("input")),
        ...outputs.map(tensor("output")),
      ]),
    ),
    section(
      profile ? "Where the time goes" : "Where the memory traffic goes",
      symbolRows(entry, entry.kernels).slice(0, 8),
    ),
    html(
      "p",
      { class: "dim" },
      profile
        ? `Each kernel was timed alone, on ${profile.device}. ` +
            "The strong part of a bar is the floor: the time of its memory traffic or of its products " +
            "at the peak rate, whichever is longer."
        : [
            "For times, pass ",
            html("code", {}, "--profile"),
            " the output of ",
            html("code", {}, "ingot bench --profile --json"),
            ".",
          ],
    ),
    describeTraining(entry),
    describeSharding(entry),
    section(
      `What became of the ${plural(entry.operators.length, "node")}`,
      html(
        "dl",
        {},
        facts([
          ["In kernels", count("kernel")],
          ["Folded into weights", count("folded")],
          ["Aliases", count("alias")],
          count("control") > 0 && ["Branches and loops", count("control")],
          ["Unused", count("unused")],
        ]),
      ),
      count("kernel") < entry.operators.length &&
        html(
          "details",
          {},
          html("summary", {}, "The nodes that no kernel runs"),
          nodeListing(
            entry,
            entry.operators.filter((node) => node.fate !== "kernel"),
          ),
        ),
    ),
  ];
}
