// What opens under a row. Its data stays compressed until then.

const parsed = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
const unpacked = new Map();

async function unpack(chunk) {
  const find = () => document.getElementById(`details-${chunk}`);
  if (!find()?.nextSibling) await parsed; // the browser may be in the middle of it
  const bytes = Uint8Array.from(atob(find().textContent), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

async function detailOf(index) {
  const chunk = Math.floor(index / data.chunk);
  if (!unpacked.has(chunk)) unpacked.set(chunk, unpack(chunk));
  return drawDetail((await unpacked.get(chunk))[index % data.chunk]);
}

function drawDetail(detail) {
  const summarized = "Another tool gave only summary figures, so its launches cannot be drawn.";
  const plots = [
    historyPlot(detail.history),
    distributionPlot(detail.distributions),
    launchPlot(detail.launches),
    readingPlot(detail.runs, "clock", "SM clock", "MHz", 60),
    readingPlot(detail.runs, "temperature", "Temperature", "\u00b0C", 6),
    detail.curves.map((index) => sweepPlot(data.curves[index])),
  ];
  return html(
    "div",
    {},
    detail.findings.map((text) => html("p", { class: "finding" }, text)),
    titledList("What differs from the baseline, most likely cause first", detail.causes),
    titledList("Warnings", detail.warnings, "doubt"),
    detail.accept && html("p", { class: "finding" }, "To agree to it in review: ", html("code", {}, detail.accept)),
    detail.summarized && html("p", { class: "finding muted" }, summarized),
    html("div", { class: "plots" }, plots),
    buildsTable(detail.builds),
    factsTable(detail),
    runsTable(detail.runs),
  );
}

function titledList(title, items, style = "") {
  return items.length > 0 && [html("h3", { class: style }, title), list(items)];
}

function smallTable(style, head, rows) {
  return html("div", { class: "scroll" }, html("table", { class: style }, html("tr", {}, head), rows));
}

function buildsTable([head, ...builds]) {
  if (!head) return null;
  const cells = (tag, texts) => texts.map((text) => html(tag, {}, text));
  return smallTable("builds", cells("th", head), builds.map((build) => html("tr", {}, cells("td", build))));
}

function factsTable({ sides, facts }) {
  if (!facts.length) return null;
  const head = ["", ...sides].map((side) => html("th", {}, side));
  const rows = facts.map(([label, differs, values]) => {
    const cells = values.map((value) => html("td", {}, value));
    return html("tr", { class: differs ? "differs" : "" }, html("th", {}, label), cells);
  });
  return smallTable("facts", head, rows);
}

function runsTable(runs) {
  if (!runs.length) return null;
  const known = (value, unit) => (value === null ? null : `${value} ${unit}`);
  const underLoad = ([, during, after]) => during ?? after;
  const columns = [
    ["run", (run) => `${run.side} ${run.label}`, ""],
    ["median", (run) => duration(run.median)],
    ["launches", (run) => run.counts[0]],
    ["warm-up", (run) => run.counts[1]],
    ["outliers", (run) => run.counts[2]],
    ["SM clock", (run) => known(underLoad(run.clock), "MHz")],
    ["memory clock", (run) => known(run.memoryClock, "MHz")],
    ["temperature", (run) => known(underLoad(run.temperature), "\u00b0C")],
    ["power", (run) => known(run.power, "W")],
    ["remarks", (run) => run.remarks, "doubt"],
  ].filter(([, value]) => runs.some((run) => ![null, ""].includes(value(run))));
  const head = columns.map(([name, , style]) => html("th", { class: style === undefined ? "number" : "" }, name));
  const cell = (run, [, value, style = "number"]) => html("td", { class: style }, value(run) ?? "n/a");
  return smallTable("runs", head, runs.map((run) => html("tr", {}, columns.map((column) => cell(run, column)))));
}
