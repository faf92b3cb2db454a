// One function for each plot. It returns a figure, or nothing if there is nothing to draw.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const note = (text) => text && html("p", {}, text);

function distributionPlot(found) {
  if (!found) return null;
  const shares = found.sides.map(({ counts }) => counts.map((count) => (100 * count) / sum(counts)));
  const x = linear([found.low, found.high], { margin: 0 });
  const y = linear([0, ...shares.flat()], { margin: 0.03 });
  const chart = new Chart(x, y, { xText: duration, yText: (share) => `${amount(share)}%`, xTitle: "time of a launch" });
  found.sides.forEach((side, index) => {
    const width = (found.high - found.low) / side.counts.length;
    shares[index].forEach((share, bin) => {
      const from = found.low + bin * width;
      const tip = `${side.name}: ${share.toFixed(1)}% near ${duration(from + width / 2)}`;
      if (share) chart.box(from, from + 0.92 * width, share, `dot faint ink-${side.name}`, tip);
    });
    const inside = side.median >= found.low && side.median <= found.high;
    if (inside) chart.rule(side.median, `stroke dashed ink-${side.name}`);
  });
  const legend = found.sides.map((side) => [`ink-${side.name}`, `${side.name}, median ${duration(side.median)}`]);
  return chart.figure("distribution", "Distribution", legend, note("The end bars include all launches beyond them."));
}

function launchPlot(found) {
  if (!found) return null;
  const marks = { warmup: [], timed: [], outliers: [] };
  const starts = [];
  let end = 0;
  for (const run of found.runs) {
    starts.push(end);
    for (const [kind, points] of Object.entries(marks)) {
      const [places, times] = run[kind];
      const first = end + (kind === "warmup" ? 0 : run.warmups) + 1;
      places.forEach((place, index) => points.push([first + place, times[index]]));
    }
    end += run.warmups + run.count;
  }
  const times = Object.values(marks).flat().map(([, time]) => time);
  const xTitle = found.runs.length > 1 ? `launch, through ${found.runs.length} runs` : "launch";
  const chart = new Chart(linear([0, end], { margin: 0.01, whole: true }), fitting(times), { xTitle });
  found.runs.forEach((run, index) => {
    if (index) chart.rule(starts[index] + 0.5, "grid");
    if (run.warmups) chart.box(starts[index] + 0.5, starts[index] + run.warmups + 0.5, null, "band ink-doubt");
  });
  const styles = { timed: "dot faint ink-now", warmup: "dot ink-doubt", outliers: "ring ink-bad" };
  for (const [kind, style] of Object.entries(styles)) {
    const radius = kind === "outliers" ? 3 : 1.7;
    for (const [x, y] of marks[kind]) chart.dot(x, y, `${kind} ${style}`, radius, `launch ${x}: ${duration(y)}`);
  }
  const legend = [
    ["ink-now", "timed"],
    marks.warmup.length > 0 && ["ink-doubt", "warm-up"],
    marks.outliers.length > 0 && ["ring ink-bad", `outliers (${found.outlierCount})`],
  ];
  const kept = found.thinned ? "A stored baseline keeps no warm-up and marks no outliers." : "";
  const shown = times.length < found.total && `${times.length} of ${found.total} launches are drawn. ${kept}`;
  return chart.figure("launches", "Launches in order", legend, note(shown));
}

// `least` keeps a wobble of one step in the reading from filling the plot.
function readingPlot(runs, key, title, unit, least) {
  const readings = runs.flatMap((run) => run[key]).filter((value) => value !== null);
  if (!readings.length) return null;
  const x = { ticks: runs.map((_, index) => index), share: (value) => (value + 0.5) / runs.length };
  const number = (index) => (runs.length > 24 ? "" : parseInt(runs[index].label, 10));
  const options = { xText: number, yText: (value) => `${value} ${unit}`, height: 150 };
  const y = linear(readings, { least, margin: 0.12, whole: true });
  const chart = new Chart(x, y, { ...options, xTitle: "each run: before, during, after" });
  runs.forEach((run, index) => {
    const points = ["before", "during", "after"]
      .map((moment, place) => [index + (place - 1) * 0.28, run[key][place], moment])
      .filter(([, value]) => value !== null);
    chart.line(points, `ink-${run.side}`);
    for (const [at, value, moment] of points) {
      chart.dot(at, value, `dot ink-${run.side}`, 3, `${moment}: ${value} ${unit}`);
    }
  });
  return chart.figure(key, title, [...new Set(runs.map((run) => run.side))].map((side) => [`ink-${side}`, side]));
}

function historyPlot(found) {
  if (!found) return null;
  const { values, labels, ticks, events, own } = found;
  const x = linear([0, values.length - 1, own?.at ?? 0], { margin: 0.04, whole: true });
  // The commits that changed something are labelled first, and the others where there is room.
  const changed = events.filter(({ line, at }) => !line && at >= 0).map(({ at }) => at);
  x.ticks = [...changed.reverse(), ...x.ticks.filter((tick) => tick in labels)].reduce(
    (kept, tick) => (kept.every((other) => Math.abs(other - tick) > values.length / 4.5) ? [...kept, tick] : kept),
    [],
  );
  const xText = (index) => ticks[index];
  const y = fitting(own ? [...values, own.value] : values, { least: values[0] / 20 });
  const chart = new Chart(x, y, { xText, xTitle: "commit, oldest first" });
  const points = values.map((value, index) => [index, value]);
  const breaks = [0, ...events.filter((event) => event.kind === "break" && event.at > 0).map((event) => event.at)];
  breaks.forEach((from, index) => chart.line(points.slice(from, breaks[index + 1]), "ink-baseline"));
  const legend = new Map([["ink-baseline", "recorded"], own && ["ink-now", own.name]].filter(Boolean));
  for (const { kind, tone, at, line, text } of events) {
    const style = `${line || kind === "break" ? "dashed" : "band"} ink-${tone}`;
    legend.set(style, kind === "break" ? "not comparable" : `${line ? "drift" : "change"}, ${tone}`);
    if (line && line[0][0] >= 0) chart.line(line, `drift ${style}`);
    if (at > 0 && kind === "break") chart.rule(at - 0.5, `stroke ${style}`, text);
    // Any commit between the two that were recorded may have made the step.
    else if (at > 0) chart.box(at - 1, at, null, `step ${style}`, text);
  }
  for (const [at, value] of points) chart.dot(at, value, "dot ink-baseline", 2.6, `${labels[at]}: ${duration(value)}`);
  if (own) chart.dot(own.at, own.value, "own dot ink-now", 4, `${own.name}, ${own.label}: ${duration(own.value)}`);
  const hidden = found.hidden > 0 && `${found.hidden} earlier points are not drawn.`;
  return chart.figure("history", "History", [...legend], list(events.map((event) => event.text)), note(hidden));
}

function sweepPlot({ kind, title, target, xTitle, xTicks, yTicks, joined, level, lines }) {
  const [xText, yText] = [xTicks, yTicks].map((ticks) => (place) => new Map(ticks).get(place));
  const chart = new Chart(placed(xTicks), placed(yTicks), { xText, yText, xTitle, slanted: true });
  if (level !== null) chart.line([[0, level], [1, level]], "ink-baseline");
  for (const { colour, marks } of lines) {
    const before = marks.filter((mark) => mark.oldY !== null).map((mark) => [mark.x, mark.oldY]);
    if (joined) {
      chart.line(before, `dashed ink-${colour}`);
      chart.line(marks.map((mark) => [mark.x, mark.y]), `ink-${colour}`);
    } else {
      for (const [x, y] of before) chart.line([[x - 0.02, y], [x + 0.02, y]], `dashed ink-${colour}`);
    }
    for (const { x, y, fails, tip } of marks) {
      chart.dot(x, y, `dot ink-${colour}`, joined ? 3 : 4, tip);
      if (fails) chart.dot(x, y, "ring ink-bad", 7);
    }
  }
  const marks = lines.flatMap((line) => line.marks);
  const legend = [
    ...lines.map((line) => [`ink-${line.colour}`, line.name]),
    marks.some((mark) => mark.oldY !== null) && ["dashed ink-baseline", "baseline"],
    marks.some((mark) => mark.fails) && ["ring ink-bad", "fails"],
  ];
  return chart.figure(kind, title, legend, note(data.targets.length > 1 && target));
}
