// Drawing with Plotly. It reads its labels as markup, so users' text reaches it only through
// `plain`, and tooltips are our own elements.

const INK = "#1c2430", BLUE = "#1769aa", RED = "#c9401a", GREY = "#8892a0";
const AXES = ["xaxis", "yaxis"];

function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function axis(title, more = {}) {
  const text = { text: title, standoff: 8 };
  return { title: text, automargin: true, zeroline: false, gridcolor: "#eceff3", ...more };
}

/** The horizontal axis of a chart by round, and shading over the rounds that no longer stand. */
function byRound(node) {
  const [first, last] = shownRounds(), range = [first - 0.5, last + 0.5];
  const [from, to] = chosen.charts[node.id]?.ranges.xaxis ?? range;
  const ticks = roundTicks(Math.ceil(from), Math.floor(to), node.offsetWidth - 60);
  const shade = (each) => ({
    type: "rect", layer: "below", yref: "paper", x0: each.first - 0.5, x1: each.last + 0.5, y0: 0, y1: 1,
    fillcolor: "#e4e8ee", opacity: 0.7, line: { width: 0 },
    label: { text: each.note, textposition: "bottom center", font: { color: GREY } },
  });
  return {
    xaxis: axis("Round", { range, showgrid: false, tickvals: ticks.map(([at]) => at), ticktext: ticks.map(([, label]) => label) }),
    shapes: known.stretches.filter(({ note }) => note).map(shade),
  };
}

function heading(id, rest = "") {
  return element("p", element("strong", element("bdi", nameOf(id)), rest));
}

/**
 * Draw or redraw. `tip` gives the elements that describe a point, and `click` takes one.
 * The reader's zoom lasts while the `subject` does.
 */
function draw(node, traces, layout, { tip, click, subject } = {}) {
  if (chosen.charts[node.id]?.subject !== subject) delete chosen.charts[node.id];
  node.actions = { tip, click, subject };
  const whole = {
    height: 250,
    margin: { l: 10, r: 10, t: 8, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    hovermode: "closest",
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", uirevision: "kept" },
    ...layout,
  };
  for (const [name, range] of Object.entries(chosen.charts[node.id]?.ranges ?? {})) whole[name] = { ...whole[name], range, autorange: false };
  const drawn = JSON.stringify([traces, whole]), fresh = !node.data;
  if (drawn === node.drawn) return;
  node.drawn = drawn;
  node.style.height = `${whole.height}px`;
  const quiet = traces.map((trace) => ({ hoverinfo: "none", ...trace }));
  Plotly.react(node, quiet, whole, { displayModeBar: false, showTips: false, doubleClick: false });
  if (fresh) listen(node);
}

function listen(node) {
  // A chart also changes width when its neighbour appears.
  let width = node.offsetWidth;
  new ResizeObserver(() => {
    if (!node.offsetWidth || node.offsetWidth === width) return;
    width = node.offsetWidth;
    Plotly.Plots.resize(node);
  }).observe(node);
  node.on("plotly_hover", ({ points, event }) => showTip(node.actions.tip(points[0]), event));
  node.on("plotly_unhover", hideTip);
  node.on("plotly_click", ({ points }) => node.actions.click?.(points[0]));
  node.on("plotly_relayout", (change) => {
    const moved = AXES.filter((each) => Object.keys(change).some((key) => key.startsWith(`${each}.range`)));
    if (!moved.length) return;
    const { ranges } = (chosen.charts[node.id] ??= { subject: node.actions.subject, ranges: {} });
    for (const name of moved) ranges[name] = [...node.layout[name].range];
    node.drawn = null;
    setTimeout(drawPage);
  });
  node.zoomOut = () => delete chosen.charts[node.id];
  node.classList.add("zoomable");
}
