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
  ...["step", "drift"].map((kind) => [kind, (row) => row.moves.some(([own]) => own === kind)]),
]);
const FILTER_WORDS = { step: "marked with a step", drift: "marked with drift" };
const view = { column: COLUMNS[1], direction: 1, show: null, limit: data.firstRows };
const opened = new Set(); // in the order in which they were opened
const folded = (text) => text.normalize("NFKC").toLowerCase();
const verdictText = ({ label, fails }) => `${label}${fails ? ", fails" : ""}`;

function nameCell(row) {
  const moves = row.moves.map(([, tone, text]) => html("span", { class: `move ${tone}` }, text));
  return [
    html("button", { class: "toggle", type: "button", "aria-expanded": false, "aria-label": `Details of ${row.id}` }),
    html("span", { class: "id" }, row.id),
    html("small", {}, [row.group, data.targets.length > 1 && data.targets[row.target]].filter(Boolean).join(", ")),
    html("small", { class: "changes" }, row.otherChanges),
    html("small", {}, moves),
  ];
}

function verdictCell(row) {
  return html("span", { class: `verdict ${row.fails ? "fails" : row.tone}` }, verdictText(row));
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
    opened.delete(row);
    return;
  }
  opened.add(row);
  const cell = html("td", { colspan: COLUMNS.length });
  row.detail = html("tr", { class: "detail" }, cell);
  row.element.after(row.detail);
  try {
    row.link = html("a", { href: address([row]) }, "Link to this benchmark");
    cell.append(filled(await detailOf(row.rank), {}, [html("p", {}, row.link)]));
  } catch (error) {
    cell.append(`These details cannot be shown. Is the file complete? (${error})`);
    throw error;
  }
}

// The address holds the search, the filter, the order and the open rows, of which the last is brought into view.
// "open=" alone says that none is open.
function address(openRows) {
  const sorted = view.column !== COLUMNS[1] || view.direction < 0;
  const open = openRows.map((row) => row.key);
  const state = Object.entries({
    search: byId("filter").value,
    show: view.show,
    sort: sorted && `${view.direction < 0 ? "-" : ""}${view.column.field}`,
  }).filter(([, value]) => value);
  state.push(...(open.length || state.length ? open : [""]).map((key) => ["open", key]));
  return `#${new URLSearchParams(state)}`;
}

function writeAddress() {
  history.replaceState(null, "", address([...opened]));
  for (const row of opened) row.link.href = address([row]);
}

async function readAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  const sort = state.get("sort") ?? "";
  const asked = state.getAll("open").filter(Boolean);
  const byDefault = !location.hash && (rows[0].fails || rows.length === 1);
  const open = byDefault ? [rows[0]] : asked.flatMap((key) => rows.filter((row) => [row.key, row.id].includes(key)));
  byId("filter").value = state.get("search") ?? "";
  byId("absent").textContent = asked.length && !open.length ? `This page has no benchmark ${asked[0]}.` : "";
  Object.assign(view, {
    column: COLUMNS.find(({ field }) => field === sort.replace("-", "")) ?? COLUMNS[1],
    direction: sort.startsWith("-") ? -1 : 1,
    show: FILTERS.has(state.get("show")) ? state.get("show") : null,
  });
  [...opened].forEach(toggle);
  const drawn = [...new Set(open)].map(toggle);
  drawTable();
  await Promise.all(drawn);
  if (asked.length) open.findLast((row) => row.element.isConnected)?.element.scrollIntoView();
}

// What is unknown comes last, in either direction.
function compareRows(first, second) {
  const [a, b] = [view.column.key(first), view.column.key(second)];
  if (a === null || b === null) return (a === null) - (b === null);
  return view.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function drawTable() {
  const words = folded(byId("filter").value).split(/\s+/);
  const matches = (row) => {
    const { id, key, group, target, flags, otherChanges, moves } = row;
    const shown = [id, key, group, data.targets[target], verdictText(row), flags, otherChanges];
    row.text ??= folded([...shown, ...moves.map(([, , text]) => text)].join(" "));
    return words.every((word) => row.text.includes(word)) && (!view.show || FILTERS.get(view.show)(row));
  };
  const found = rows.filter(matches).sort(compareRows);
  const shown = found.filter((row, index) => index < view.limit || row.detail);
  const elements = shown.flatMap((row) => [(row.element ??= rowElement(row)), row.detail ?? []].flat());
  byId("table").tBodies[0].replaceChildren(...elements);
  byId("count").textContent = `${shown.length} of ${found.length} shown`;
  byId("kept").textContent = found.length < rows.length ? `${found.length} of ${rows.length} match` : "";
  byId("none").hidden = found.length > 0;
  byId("none").firstChild.textContent = whyNone();
  byId("more").hidden = shown.length === found.length;
  for (const column of COLUMNS) column.header.removeAttribute("aria-sort");
  view.column.header.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
  for (const chip of byId("verdicts").children) chip.setAttribute("aria-pressed", chip.value === view.show);
}

function whyNone() {
  const search = byId("filter").value.trim();
  const conditions = [view.show && `is ${FILTER_WORDS[view.show] ?? view.show}`, search && `matches "${search}"`];
  return `No benchmark ${conditions.filter(Boolean).join(" and ")}. `;
}

// A button that hides itself, or scrolls away, hands the keyboard to what it brought into view.
function focusOn(element) {
  if (!element.matches("button")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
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
    const words = FILTER_WORDS[name] ?? name;
    const chip = html("button", { type: "button", class: tone, value: name }, `${kept.length} ${words}`);
    chip.addEventListener("click", () => change({ show: view.show === name ? null : name }));
    byId("verdicts").append(chip);
  }
  byId("filter").addEventListener("input", () => change({}));
  byId("more").addEventListener("click", () => {
    const before = view.limit;
    change({ limit: before + MORE_ROWS });
    focusOn(byId("table").querySelectorAll(".toggle")[before]);
  });
  byId("none").lastChild.addEventListener("click", () => {
    byId("filter").value = "";
    change({ show: null });
    byId("filter").focus();
  });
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
    return plots.children[drawn];
  };
  more.addEventListener("click", () => focusOn(draw()));
  byId("scaling").hidden = false;
  draw();
}

// Links within the page would replace the state in the address, so these are buttons.
function startShortcuts() {
  for (const button of document.querySelectorAll("[data-to]")) {
    button.hidden = byId(button.dataset.to)?.hidden ?? true;
    button.addEventListener("click", () => {
      byId(button.dataset.to).scrollIntoView();
      focusOn(byId(button.dataset.to));
    });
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
