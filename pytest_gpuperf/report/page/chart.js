// Axes and marks in SVG. Places across are percentages, so a plot fits any width and its text keeps its size.

const FRAME = { top: 10, bottom: 36 };
const WIDEST_PHONE_LABELS = 36; // the characters that fit side by side under a plot on a phone

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

// A range that holds the values with a margin, and is at least `least` wide.
function linear(values, { margin = 0.06, least = 0, whole = false } = {}) {
  const [first, last] = extent(values);
  const width = Math.max(last - first, least) || Math.abs(last) / 50 || 1;
  const spare = (width * (1 + 2 * margin) - (last - first)) / 2;
  const low = first >= 0 && !whole ? Math.max(first - spare, 0) : first - spare;
  const high = last + spare;
  const rough = Math.max((high - low) / 6, whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough * 0.999);
  const start = Math.ceil(low / step);
  const ticks = Array.from({ length: Math.floor(high / step) - start + 1 }, (_, index) => (start + index) * step);
  return { ticks, share: (value) => (value - low) / (high - low) };
}

// Logarithmic where the values are positive and far apart, else linear.
function fitting(values, options) {
  const [first, last] = extent(values);
  if (first <= 0 || last < 8 * first) return linear(values, options);
  const spare = 0.06 * Math.log10(last / first);
  const [low, high] = [Math.log10(first) - spare, Math.log10(last) + spare];
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 6)) {
    ticks.push(...(high - low < 2.4 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power));
  }
  const share = (value) => (Math.log10(value) - low) / (high - low);
  return { ticks: ticks.filter((tick) => share(tick) >= 0 && share(tick) <= 1), share, logarithmic: true };
}

// An axis whose places were worked out when the page was written.
function placed(ticks) {
  return { ticks: ticks.map(([place]) => place), share: (place) => place };
}

class Chart {
  constructor(x, y, { xText = amount, yText = duration, xTitle = "", height = 220, slanted = false }) {
    const labels = x.ticks.map((tick) => `${xText(tick, 7)}`);
    const longest = Math.max(0, ...labels.map((label) => label.length));
    const slant = slanted ? Math.round(3.9 * longest) : 0;
    this.floor = height - FRAME.bottom;
    this.across = (value) => +(100 * x.share(value)).toFixed(2);
    this.x = (value) => `${this.across(value)}%`;
    this.y = (value) => +(this.floor - y.share(value) * (this.floor - FRAME.top)).toFixed(1);
    this.tips = [];
    const text = (x, y, anchor, content, more) => svg("text", { x, y, "text-anchor": anchor, ...more }, content);
    const level = (y) => svg("line", { class: "grid", x1: 0, x2: "100%", y1: y, y2: y });
    const crowded = (longest + 1) * labels.length > WIDEST_PHONE_LABELS;
    this.root = svg(
      "svg",
      { class: "chart", height: height + slant, role: "img" },
      y.ticks.map((tick) => [level(this.y(tick)), text(-7, this.y(tick) + 4, "end", yText(tick, 7))]),
      level(this.floor),
      x.ticks.map((tick, index) =>
        svg(
          "svg",
          { x: this.x(tick), y: this.floor, class: crowded && !slanted && index % 2 ? "spare" : "" },
          svg("line", { class: "grid", y2: 4 }),
          slanted
            ? text(-4, 14, "end", labels[index], { transform: "rotate(-38)" })
            : text(0, 16, "middle", labels[index]),
        ),
      ),
      text("50%", height + slant - 3, "middle", xTitle + (x.logarithmic ? " (log scale)" : "")),
    );
    // Paths take no percentages, so they lie in a layer that is stretched.
    const layer = { viewBox: `0 0 100 ${height}`, width: "100%", height, preserveAspectRatio: "none" };
    this.paths = this.root.appendChild(svg("svg", layer));
  }

  add(tag, attributes, tip) {
    const element = this.root.appendChild(svg(tag, attributes, tip && svg("title", {}, tip)));
    if (tip) this.tips.push(element);
  }

  dot(x, y, style, radius, tip) {
    this.add("circle", { class: style, cx: this.x(x), cy: this.y(y), r: radius }, tip);
  }

  line(points, style) {
    const path = points.map(([x, y]) => `${this.across(x)},${this.y(y)}`).join("L");
    if (points.length > 1) this.paths.append(svg("path", { class: `stroke ${style}`, d: `M${path}` }));
  }

  rule(x, style, tip) {
    this.add("line", { class: style, x1: this.x(x), x2: this.x(x), y1: FRAME.top, y2: this.floor }, tip);
  }

  box(from, to, top, style, tip) {
    const y = top === null ? FRAME.top : this.y(top);
    const width = `${Math.max(this.across(to) - this.across(from), 0.2).toFixed(2)}%`;
    this.add("rect", { class: style, x: this.x(from), y, width, height: this.floor - y }, tip);
  }

  // A phone has no hover, so a tap writes out the nearest mark.
  pick({ clientX, clientY }, readout) {
    const distances = this.tips.map((element) => {
      const { left, right, top, bottom } = element.getBoundingClientRect();
      const outside = Math.hypot(Math.max(left - clientX, 0, clientX - right), Math.max(top - clientY, 0, clientY - bottom));
      return element.tagName === "circle" ? outside : outside + 8; // a dot wins over the band that it lies in
    });
    const nearest = this.tips[distances.indexOf(extent(distances)[0])];
    this.root.querySelector(".picked")?.classList.remove("picked");
    nearest?.classList.add("picked");
    readout.textContent = nearest?.textContent ?? "";
  }

  // `legend` holds pairs of a mark's style and its meaning.
  figure(kind, title, legend, ...notes) {
    this.root.setAttribute("aria-label", title);
    const keys = legend.filter(Boolean).map(([style, name]) => html("span", {}, html("i", { class: style }), name));
    const readout = html("output", {});
    const frame = html("div", { class: "frame" }, this.root);
    frame.addEventListener("click", (event) => this.pick(event, readout));
    const parts = [html("figcaption", {}, title), html("div", { class: "legend" }, keys), frame, readout, notes];
    return html("figure", { "data-plot": kind }, parts);
  }
}
