// One entry point, indexed both ways, and what a choice in it selects.

const KINDS = ["gemm", "attention", "reduction", "pointwise", "scatter", "scan"];
const kindStyle = (kind) => `--kind: var(--${KINDS.includes(kind) ? kind : "other"})`;
const isWithin = (path, module) =>
  module === "" || path === module || path.startsWith(module + ".");

class Entry {
  constructor(data, name) {
    const described = data.model.entries.find((entry) => entry.name === name);
    const profile = data.bench?.entry === name ? data.bench.profile : null;
    Object.assign(this, { data, name, described, profile });

    this.nodes = described.nodes.map((node, index) => ({ ...node, index, kernels: [] }));
    this.operators = this.nodes.filter((node) => node.op);
    for (const kind of ["saved", "recomputed"])
      for (const value of data.model.training?.[kind] ?? []) {
        const node = this.nodeOf(value);
        if (node) node.training = kind;
      }
    this.isDerived = this.data.model.training !== undefined && described !== data.model.entries[0];
    this.readLines();
    this.readKernels();
    this.readModules();
    // A dynamic size starts at its profiled value, or else at a middling one.
    this.sizes = new Map(
      described.symbols.map(({ name, min, max }) => [
        name,
        profile?.sizes[name] ?? Math.max(min ?? 0, Math.min(64, max ?? 64)),
      ]),
    );
  }

  /** The node that a value of the metadata's `training` belongs to. */
  nodeOf(value) {
    return this.operators.find((node) => node.name === value.origins.at(-1)?.node);
  }

  /** Without an archive there are no stacks, only each node's own place. */
  readLines() {
    this.lines = new Map();
    for (const node of this.operators) {
      const [, file, line] = node.source.match(/^(.*):(\d+)$/s) ?? [];
      const own = file ? [{ file, line: Number(line), text: "" }] : [];
      node.lines = (node.stack?.map((number) => this.data.lines[number]) ?? own).map((frame) => {
        const key = `${frame.file}:${frame.line}`;
        if (!this.lines.has(key)) this.lines.set(key, { ...frame, key, nodes: new Set() });
        this.lines.get(key).nodes.add(node);
        return this.lines.get(key);
      });
    }
  }

  readKernels() {
    const all = this.data.model.kernels.map((kernel, id) => ({ module: "", ...kernel, id }));
    const own = all.filter((kernel) => kernel.entry === this.name);
    const timed = new Map(this.profile?.kernels.map((row) => [row.kernel, row]));
    // Of a library for several GPUs, show the one that was profiled, or else the first.
    const target = (own.find((kernel) => timed.has(kernel.id)) ?? own[0])?.target;
    this.target = target ?? this.data.model.target;
    this.kernels = own.filter((kernel) => kernel.target === target);
    this.byId = new Map(this.kernels.map((kernel) => [kernel.id, kernel]));
    for (const [place, kernel] of this.kernels.entries()) {
      Object.assign(kernel, { place, timed: timed.get(kernel.id), consumers: [] });
      kernel.nodes = kernel.origins.map((origin) => this.nodes[origin.index]).filter(Boolean);
      for (const node of kernel.nodes) node.kernels.push(kernel);
      kernel.producers = (kernel.producers ?? []).map(({ kernel: id, reason }) => ({
        kernel: this.byId.get(id),
        reason,
      }));
      for (const { kernel: producer, reason } of kernel.producers)
        producer.consumers.push({ kernel, reason });
    }
    this.buffers = this.described.buffers
      .map((buffer) => ({
        ...buffer,
        from: this.byId.get(buffer.first),
        to: this.byId.get(buffer.last),
      }))
      .filter((buffer) => buffer.from);
  }

  /** A module that only holds one other is shown as a single row with it. */
  readModules() {
    const used = new Set([...this.operators, ...this.kernels].map((item) => item.module));
    this.root = { path: "", label: "whole model", children: new Map() };
    for (const path of used) {
      let at = this.root;
      for (const label of path ? path.split(".") : []) {
        const inner = at.path ? `${at.path}.${label}` : label;
        if (!at.children.has(label))
          at.children.set(label, { path: inner, label, children: new Map() });
        at = at.children.get(label);
      }
    }
    const finish = (module, kernels) => {
      while (module.path && module.children.size === 1 && !used.has(module.path)) {
        const [only] = module.children.values();
        module = { ...only, label: `${module.label}.${only.label}` };
      }
      const inside = kernels.filter((kernel) => isWithin(kernel.module, module.path));
      const children = [...module.children.values()].map((child) => finish(child, inside));
      return { ...module, kernels: inside, children };
    };
    this.root = finish(this.root, this.kernels);
  }

  /** A size that depends on data counts as it was profiled, or else as its upper bound. */
  size(size) {
    const sizes = new Map(this.sizes);
    for (const { name, max } of this.described.data_symbols ?? [])
      sizes.set(name, this.profile?.sizes[name] ?? evaluate(max, sizes));
    return evaluate(size, sizes);
  }

  /** Microseconds if there is a profile, and otherwise bytes of memory traffic. */
  cost(kernels) {
    return sum(kernels, (kernel) => (this.profile ? kernel.timed?.us : this.size(kernel.bytes)));
  }

  /** The cost that fills a bar. One vast kernel, such as a model's head, must not flatten the rest. */
  fullBar(kernels) {
    const costs = kernels.map((kernel) => this.cost([kernel])).sort((a, b) => b - a);
    return Math.min(costs[0], 2 * costs[Math.floor(costs.length / 20)]) || 1;
  }

  floor(kernels) {
    return sum(kernels, (kernel) => kernel.timed?.floor_us);
  }

  costText(kernels) {
    return (this.profile ? timeText : bytesText)(this.cost(kernels));
  }

  /** The nodes and kernels that the page's address chooses. */
  select(parameters) {
    const ofNodes = (nodes) => ({ nodes, kernels: new Set(nodes.flatMap((node) => node.kernels)) });
    const ofKernels = (kernels) => ({
      nodes: [...new Set(kernels.flatMap((kernel) => kernel.nodes))],
      kernels: new Set(kernels),
    });
    const [module, symbol] = [parameters.get("module"), parameters.get("symbol")];
    const kernel = parameters.has("kernel") && this.byId.get(Number(parameters.get("kernel")));
    const line = this.lines.get(parameters.get("line"));
    const node = this.operators.find((other) => other.name === parameters.get("node"));
    const alike = this.kernels.filter((other) => (other.symbol ?? other.name) === symbol);
    if (kernel) return { kernel, ...ofKernels([kernel]) };
    if (alike.length) return { symbol, ...ofKernels(alike) };
    if (line) return { line, ...ofNodes([...line.nodes]) };
    if (node) return { node, ...ofNodes([node]) };
    if (module)
      return { module, ...ofNodes(this.operators.filter((n) => isWithin(n.module, module))) };
    return { isEmpty: true, nodes: [], kernels: new Set() };
  }

  /** The address that makes a choice, such as `{ kernel: 3 }`. */
  link(choice = {}) {
    const entry = this.data.model.entries.length > 1 ? { entry: this.name } : {};
    return "#" + new URLSearchParams({ ...entry, ...choice });
  }
}
