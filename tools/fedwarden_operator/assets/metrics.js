// The model's metrics by the aggregator's round, and what each site claims.

const SOURCES = { sites: "on the sites' held-out data", detector: "on the detector's test set", training: "in training" };

function drawMetrics() {
  $("metrics-section").hidden = !known.curves.length && !known.tables.length;
  put($("site-tables"), ...known.tables.map(siteTable));
  $("metric").hidden = $("metric-curves").hidden = !known.curves.length;
  if (!known.curves.length) return;
  const key = ({ source, metric }) => `${source} ${metric}`;
  const find = (wanted) => known.curves.find((each) => key(each) === wanted);
  const decisive = known.best && find(key(known.best)), curve = find(chosen.metric) ?? decisive ?? known.curves[0];
  fill($("metric"), known.curves.map((each) => [key(each), `${each.metric} ${SOURCES[each.source]}${each.note ?? ""}`]), key(curve));

  const mode = curve.overall.length > 40 ? "lines" : "lines+markers";
  const along = (points) => ({ mode, marker: { size: 5 }, x: points.map(([x]) => x), y: points.map(([, y]) => y) });
  const ofSites = (name, line, belongs) => {
    const sites = curve.sites.filter(([id]) => belongs(id));
    const points = sites.flatMap(([id, values]) => [...values.map((point) => [...point, id]), [null, null, id]]);
    return sites.length ? [{ name, line, ...along(points), customdata: points.map((point) => point[2]) }] : [];
  };
  const traces = [
    ...ofSites("Sites", { color: "#b4bcc7", width: 1 }, (id) => id !== chosen.client),
    ...ofSites(plain(labelOf(chosen.client)), { color: INK, width: 1.5 }, (id) => id === chosen.client),
    { name: curve.source === "detector" ? "Test set" : "Median", line: { color: BLUE, width: 2.5 }, ...along(curve.overall) },
  ];
  if (curve === decisive) {
    const best = along(curve.overall.filter(([x]) => x === known.best.round));
    traces.push({ ...best, name: "Best", mode: "markers", marker: { color: BLUE, size: 16, symbol: "circle-open" } });
  }
  const ticks = curve.overall.at(-1)[0] - curve.overall[0][0] < 12 ? { dtick: 1 } : {};
  draw($("metric-curves"), traces, {
    height: 272, showlegend: true,
    xaxis: axis("Round", { showgrid: false, ...ticks }),
    yaxis: axis("", rangeWithoutOutliers(curve)),
  }, {
    subject: key(curve),
    tip: ({ x, y, customdata, data }) => [heading(customdata ?? data.name, `, round ${x}: ${numberText(y)}`)],
    click: ({ customdata }) => known.clients.has(customdata) && pick(customdata),
  });
}

/** One site's absurd claim must not flatten the other curves. */
function rangeWithoutOutliers({ overall, sites }) {
  const extent = (values) => [Math.min(...values), Math.max(...values)];
  const [low, high] = extent(overall.map(([, y]) => y));
  const reach = 10 * Math.max(Math.abs(low), Math.abs(high));
  const claimed = sites.flatMap(([, values]) => values.map(([, y]) => y));
  const near = claimed.filter((y) => Math.abs(y) <= reach);
  if (near.length === claimed.length || !reach) return { autorange: true };
  const [bottom, top] = extent([low, high, ...near]), margin = (top - bottom) / 20 || reach / 200;
  return { range: [bottom - margin, top + margin] };
}

function siteTable({ title, header, rows }) {
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, element("bdi", cell))));
  const table = element("table", row("th", header), ...rows.map((cells) => row("td", cells)));
  return element("div", element("h3", title), table);
}
