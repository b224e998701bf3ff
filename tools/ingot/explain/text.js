// Elements, numbers and formulas. Text from the model enters the page only as text nodes.

const $ = (id) => document.getElementById(id);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replaces an element's children with those that are not null, false or undefined. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (items, of) => items.reduce((total, item) => total + (of(item) || 0), 0);
const most = (items, of) => items.reduce((top, item) => Math.max(top, of(item) || 0), 0);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function scaled(value, step, units) {
  if (!Number.isFinite(value)) return "?";
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; ++unit) value /= step;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${units[unit]}`;
}

const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const flopsText = (flops) => scaled(flops, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const timeText = (us) => scaled(Number(us.toFixed(2)), 1000, ["µs", "ms", "s"]);

/** The value of a size from the metadata: a number, or a formula such as "2*(s0 // 4) + 1". */
function evaluate(size, symbols) {
  if (typeof size !== "string") return size ?? NaN;
  const tokens = size.match(/\w+|\/\/|\S/g);
  let at = 0;
  const accept = (token) => tokens[at] === token && ++at;
  const quotient = (a, b) => (b === 0 ? 0 : Math.floor(a / b));

  function factor() {
    if (accept("-")) return -factor();
    const token = tokens[at++];
    if (token !== "(" && !accept("("))
      return /^\d/.test(token) ? Number(token) : (symbols.get(token) ?? NaN);
    const parts = [total()];
    while (accept(",")) parts.push(total());
    accept(")");
    return token === "min" ? Math.min(...parts) : Math.max(...parts);
  }
  function term() {
    for (let value = factor(); ; ) {
      if (accept("*")) value *= factor();
      else if (accept("//")) value = quotient(value, factor());
      else if (accept("%")) {
        const divisor = factor();
        value -= divisor * quotient(value, divisor);
      } else return value;
    }
  }
  function total() {
    for (let value = term(); ; ) {
      if (accept("+")) value += term();
      else if (accept("-")) value -= term();
      else return value;
    }
  }
  return total();
}

/** Colours CUDA or LLVM IR. */
function highlight(code) {
  const classes = ["comment", "keyword", "type", "number"];
  const pattern = new RegExp(
    [
      /(\/\/.*|^\s*;.*| ; .*)/,
      /(#include|\b(?:const|constexpr|auto|for|if|else|return|struct|using|template|typename|extern|static|__\w+__|define|call|load|store|br|phi|ret|getelementptr)\b)/,
      /\b(void|int|bool|float|double|ptr|bf16|bfloat|half|[iuf](?:1|8|16|32|64))\b/,
      /(?<![\w%#!.])(\d[\w.+]*)/,
    ]
      .map((part) => part.source)
      .join("|"),
    "gm",
  );
  const pieces = [];
  let end = 0;
  for (const match of code.matchAll(pattern)) {
    const kind = classes[match.slice(1).findIndex(Boolean)];
    pieces.push(code.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [pieces, code.slice(end)];
}
