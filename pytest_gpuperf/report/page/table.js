// The table, which sorts and filters all the rows and draws only the first of them, and the rest of the page.

const MORE_ROWS = 500;
const MORE_CURVES = 6;
const byId = (id) => document.getElementById(id);
const collator = new Intl.Collator("en", { numeric: true });
const rows = data.rows.map((row, rank) => ({ ...row, key: row.key || row.id, rank }));
const toned = (tone) => (["regressed", "improved", "slower", "faster"].includes(tone) ? tone : "");

function figureColumn(name, field, tone = () => "") {
  const cell = (row) => html("span", { class: toned(tone(row)) }, row[field][0]);
  return { name, field, number: true, key: (row) => row[field][1], cell };
}

const COLUMNS = [
  { name: "benchmark", field: "benchmark", key: (row) => row.id, cell: nameCell },
  { name: "verdict", field: "verdict", key: (row) => row.rank, cell: verdictCell },
  figureColumn("change", "change", (row) => row.changeTone),
  figureColumn(data.sides[0], "old"),
  figureColumn(data.sides[1], "now"),
  figureColumn("spread", "spread"),
  rows.some((row) => row.memory[1] !== null) && figureColumn("peak memory", "memory", (row) => row.memoryTone),
  { name: "warnings", field: "warnings", key: (row) => row.flags || null, cell: (row) => row.flags },
].filter(Boolean);

// The buttons above the table, by the name that the address knows them by.
const FILTERS = new Map([
  ["failing", (row) => row.fails],
  ...rows.map(({ label }) => [label, (row) => row.label === label]),
  ...["step", "drift"].map((kind) => [kind, (row) => row.moves.some(([, text]) => text.startsWith(kind))]),
]);
const view = { column: COLUMNS[1], direction: 1, show: null, limit: data.firstRows };

function nameCell(row) {
  const moves = row.moves.map(([tone, text]) => html("span", { class: `move ${tone}` }, text));
  return [
    html("button", { class: "toggle", type: "button", "aria-expanded": false, "aria-label": `Details of ${row.id}` }),
    html("span", { class: "id" }, row.id),
    html("small", {}, [row.group, data.targets.length > 1 && data.targets[row.target]].filter(Boolean).join(", ")),
    html("small", { class: "changes" }, row.otherChanges),
    html("small", {}, moves),
  ];
}

function verdictCell({ label, tone, fails }) {
  return html("span", { class: `verdict ${fails ? "fails" : tone}` }, `${label}${fails ? ", fails" : ""}`);
}

function rowElement(row) {
  const cells = COLUMNS.map(({ name, field, number, cell }) =>
    html("td", { class: `${field}-cell${number ? " number" : ""}`, "data-name": name }, cell(row)),
  );
  const element = html("tr", { class: "row" }, cells);
  element.addEventListener("click", ({ target }) => {
    // Selecting an id to copy it ends in a click too.
    const selecting = !getSelection().isCollapsed && element.contains(getSelection().anchorNode);
    if (selecting && target.tagName !== "BUTTON") return;
    toggle(row);
    writeAddress();
  });
  return element;
}

async function toggle(row) {
  (row.element ??= rowElement(row)).querySelector("button").setAttribute("aria-expanded", !row.detail);
  if (row.detail) {
    row.detail.remove();
    row.detail = null;
    return;
  }
  const cell = html("td", { colspan: COLUMNS.length });
  row.detail = html("tr", { class: "detail" }, cell);
  row.element.after(row.detail);
  try {
    const link = html("a", { href: `#${new URLSearchParams({ open: row.key })}` }, "Link to this benchmark");
    cell.append(filled(await detailOf(row.rank), {}, [html("p", {}, link)]));
  } catch (error) {
    cell.append(`These details cannot be shown. Is the file complete? (${error})`);
    throw error;
  }
}

// The address holds the search, the filter, the order and the open rows. "open=" alone says that none is open.
function writeAddress() {
  const sorted = view.column !== COLUMNS[1] || view.direction < 0;
  const open = rows.filter((row) => row.detail).map((row) => row.key);
  const state = Object.entries({
    search: byId("filter").value,
    show: view.show,
    sort: sorted && `${view.direction < 0 ? "-" : ""}${view.column.field}`,
  }).filter(([, value]) => value);
  state.push(...(open.length || state.length ? open : [""]).map((key) => ["open", key]));
  history.replaceState(null, "", `#${new URLSearchParams(state)}`);
}

async function readAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  const sort = state.get("sort") ?? "";
  const asked = new Set(state.getAll("open").filter(Boolean));
  const byDefault = !location.hash && (rows[0].fails || rows.length === 1);
  const open = new Set(byDefault ? [rows[0]] : rows.filter((row) => asked.has(row.key) || asked.has(row.id)));
  const drawn = rows.filter((row) => open.has(row) !== Boolean(row.detail)).map(toggle);
  byId("filter").value = state.get("search") ?? "";
  byId("absent").textContent = asked.size && !open.size ? `This page has no benchmark ${[...asked][0]}.` : "";
  Object.assign(view, {
    column: COLUMNS.find(({ field }) => field === sort.replace("-", "")) ?? COLUMNS[1],
    direction: sort.startsWith("-") ? -1 : 1,
    show: FILTERS.has(state.get("show")) ? state.get("show") : null,
  });
  drawTable();
  await Promise.all(drawn);
  if (asked.size) document.querySelector(".detail")?.previousSibling.scrollIntoView();
}

// What is unknown comes last, in either direction.
function compareRows(first, second) {
  const [a, b] = [view.column.key(first), view.column.key(second)];
  if (a === null || b === null) return (a === null) - (b === null);
  return view.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function drawTable() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matches = (row) => {
    const { id, key, group, target, label, flags, otherChanges } = row;
    row.text ??= [id, key, group, data.targets[target], label, flags, otherChanges].join(" ").toLowerCase();
    return words.every((word) => row.text.includes(word)) && (!view.show || FILTERS.get(view.show)(row));
  };
  const found = rows.filter(matches).sort(compareRows);
  const shown = found.filter((row, index) => index < view.limit || row.detail);
  const elements = shown.flatMap((row) => [(row.element ??= rowElement(row)), row.detail ?? []].flat());
  byId("table").tBodies[0].replaceChildren(...elements);
  byId("count").textContent = `${shown.length} of ${found.length} shown`;
  byId("more").hidden = shown.length === found.length;
  for (const column of COLUMNS) column.header.removeAttribute("aria-sort");
  view.column.header.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
  for (const chip of byId("verdicts").children) chip.setAttribute("aria-pressed", chip.value === view.show);
}

function change(changes) {
  Object.assign(view, { limit: data.firstRows }, changes);
  drawTable();
  writeAddress();
}

function startTable() {
  for (const column of COLUMNS) {
    const button = html("button", { type: "button" }, column.name);
    column.header = html("th", { class: column.number ? "number" : "" }, button);
    column.header.addEventListener("click", () =>
      change({ column, direction: column === view.column ? -view.direction : column.number ? -1 : 1 }),
    );
    byId("table").tHead.rows[0].append(column.header);
  }
  for (const [name, keeps] of FILTERS) {
    const kept = rows.filter(keeps);
    if (!kept.length) continue;
    const tone = name === "failing" ? "bad" : name === kept[0].label ? kept[0].tone : "";
    const words = { step: "with a step", drift: "with drift" }[name] ?? name;
    const chip = html("button", { type: "button", class: tone, value: name }, `${kept.length} ${words}`);
    chip.addEventListener("click", () => change({ show: view.show === name ? null : name }));
    byId("verdicts").append(chip);
  }
  byId("filter").addEventListener("input", () => change({}));
  byId("more").addEventListener("click", () => change({ limit: view.limit + MORE_ROWS }));
  byId("benchmarks").hidden = false;
  addEventListener("hashchange", readAddress);
  readAddress();
}

function startScaling() {
  const [plots, more] = [".plots", "button"].map((selector) => byId("scaling").querySelector(selector));
  const draw = () => {
    const drawn = plots.children.length;
    plots.append(...data.curves.slice(drawn, 2 * drawn + MORE_CURVES).map(sweepPlot));
    more.hidden = plots.children.length === data.curves.length;
  };
  more.addEventListener("click", draw);
  byId("scaling").hidden = false;
  draw();
}

// Links within the page would replace the state in the address, so these are buttons.
function startShortcuts() {
  for (const button of document.querySelectorAll("[data-to]")) {
    button.hidden = byId(button.dataset.to)?.hidden ?? true;
    button.addEventListener("click", () => byId(button.dataset.to).scrollIntoView());
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
}

byId("theme").hidden = false;
byId("theme").addEventListener("click", switchTheme);
if (rows.length) startTable();
if (data.curves.length) startScaling();
startShortcuts();
