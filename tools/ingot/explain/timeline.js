// The workspace's slices by address and lifetime, above each kernel's cost.

/** The bytes in use while each kernel runs. */
function liveBytes(entry) {
  const live = entry.kernels.map(() => 0);
  for (const buffer of entry.buffers) {
    const bytes = entry.size(buffer.bytes) || 0;
    for (let place = buffer.from.place; place <= buffer.to.place; ++place) live[place] += bytes;
  }
  return live;
}

/** A buffer's name, and all that is known of it. */
function describeBuffer(entry, { from, offset, bytes, first, last }) {
  const result = from.results?.find((candidate) => candidate.offset === offset);
  const name = result ? (entry.nodes[result.nodes.at(-1)]?.name ?? "") : "scratch";
  const type = result ? ` ${result.dtype}[${result.shape.join(", ")}]` : "";
  const life = `from kernel ${first} (${from.name}) to ${last}`;
  return [name, `${name}${type}\n${bytesText(entry.size(bytes))}, ${life}`];
}

function showTimeline({ entry, selection }) {
  const { clientWidth: width, clientHeight: height } = $("timeline");
  const [LEFT, RIGHT, TOP, STRIP, GAP] = [68, 10, 10, 34, 10];
  const bottom = height - STRIP - GAP - 6;
  const step = (width - LEFT - RIGHT) / (entry.kernels.length || 1);
  const gap = step > 5 ? 1 : 0;
  const live = liveBytes(entry);
  const peak = most(live, (bytes) => bytes);
  const ceiling = Math.max(entry.size(entry.described.workspace) || 0, peak);
  const full = entry.fullBar(entry.kernels);
  const x = (place) => LEFT + place * step;
  const y = (bytes) => bottom - ((bottom - TOP) * bytes) / (ceiling || 1);
  const label = (at, text) => svg("text", { x: LEFT - 6, y: at + 4, "text-anchor": "end" }, text);
  const leadsTo = (kernel, shape, title) =>
    svg(
      "a",
      { href: entry.link({ kernel: kernel.id }), tabindex: -1 },
      shape,
      svg("title", {}, title),
    );

  const columns = entry.kernels.map((kernel) => {
    const state =
      selection.kernel === kernel ? "chosen" : selection.kernels.has(kernel) ? "related" : "";
    const shape = svg("rect", {
      class: `column ${state}`,
      x: x(kernel.place),
      y: 0,
      width: step,
      height,
    });
    return leadsTo(
      kernel,
      shape,
      `${kernel.id} ${kernel.name}\n${kernel.module}\n${entry.costText([kernel])}; ${bytesText(live[kernel.place])} live`,
    );
  });
  const buffers = entry.buffers.map((buffer) => {
    const [offset, bytes] = [entry.size(buffer.offset), entry.size(buffer.bytes)];
    if (!Number.isFinite(offset + bytes)) return null;
    const box = {
      x: x(buffer.from.place),
      y: y(offset + bytes),
      width: step * (buffer.to.place - buffer.from.place + 1) - gap,
      height: Math.max(1, y(offset) - y(offset + bytes) - 1),
    };
    const className = `buffer ${selection.kernel === buffer.from ? "related" : ""}`;
    const [name, title] = describeBuffer(entry, buffer);
    const fits = box.height >= 12 && box.width >= 8 + 6.5 * name.length;
    const shapes = [
      svg("rect", { class: className, style: kindStyle(buffer.from.kind), ...box }),
      fits && svg("text", { class: "name", x: box.x + 4, y: box.y + box.height / 2 + 3.5 }, name),
    ];
    return leadsTo(buffer.from, shapes, title);
  });
  const costs = entry.kernels.map((kernel) => {
    const tall = Math.max(1, STRIP * Math.min(1, entry.cost([kernel]) / full));
    return svg("rect", {
      class: "cost",
      style: kindStyle(kernel.kind),
      x: x(kernel.place),
      y: height - 6 - tall,
      width: step - gap,
      height: tall,
    });
  });
  const rules = (ceiling ? [0, ceiling / 2, ceiling] : []).map((bytes) => [
    svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(bytes), y2: y(bytes) }),
    label(y(bytes), bytesText(bytes)),
  ]);
  const outline = live.flatMap((bytes, place) => [x(place), y(bytes), x(place + 1), y(bytes)]);

  fill(
    $("timeline"),
    svg(
      "svg",
      { width, height, role: "img", "aria-label": "The workspace over time" },
      columns,
      rules,
      buffers,
      peak > 0 && svg("polyline", { points: outline.join(" ") }),
      costs,
      label(height - 6 - STRIP / 2, entry.profile ? "time" : "traffic"),
    ),
  );
  fill(
    $("timeline-note"),
    peak
      ? `boxes are tensors at their addresses; the line is their total, at most ${bytesText(peak)}`
      : "no tensor passes between kernels",
  );
  const kinds = new Set(entry.kernels.map((kernel) => kernel.kind));
  fill(
    $("legend"),
    [...kinds].map((kind) => html("span", {}, dot(kind), " ", kind)),
  );
}
