// The panel of the chosen client: where it stands, one of its rounds, and the evidence.

const SERIES = [BLUE, "#b4bcc7", "#e08a1e", "#b07aa1", "#3a9d7c"];

function cellLines(client, round) {
  const cell = cellAt(client, round), judged = round.verdicts.has(client.id);
  const cause = judged && known.outcomes[cell.outcome].byStanding && periodAt(client, round)?.cause;
  const reason = ([code, message]) => element("li", message, " ", element("code", code));
  return [
    element("p.outcome", swatch(cell.outcome), cell.text, cause && ` ${cause}`),
    element("ul.reasons", ...cell.reasons.map(reason)),
    stretchAt(round.number).meaning && element("p.note", stretchAt(round.number).meaning),
  ];
}

function drawClient() {
  const client = known.clients.get(chosen.client), round = roundAt(chosen.round);
  const option = (id) => {
    const { label, active, standing } = known.clients.get(id);
    return [id, active ? nameOf(id, label) : `${nameOf(id, label)}: ${standing}`];
  };
  fill($("client"), [...new Set([...matching(sortedIds("id")), client.id])].map(option), client.id);
  const lines = [client.label !== client.id && client.id, client.text, client.reductions, client.advice, client.repairs, client.screening?.text, ...client.actions];
  put($("standing"), ...lines.filter(Boolean).map((line) => element("p", line)));
  $("round-section").hidden = !round;
  if (!round) return;

  const name = (each) => `Round ${roundName(each.number)}: ${known.outcomes[cellAt(client, each).outcome].label.toLowerCase()}`;
  fill($("round"), known.rounds.map((each) => [each.number, name(each)]), round.number);
  put(
    $("verdict"),
    element("p.note", round.time),
    ...cellLines(client, round),
    ...round.warnings.map((text) => element("p", `Of the whole round: ${text}`)),
    trigger(...(round.verdicts.get(client.id)?.trigger ?? [])),
  );
  drawEvidence(round, round.verdicts.get(client.id) ?? { values: [], deciding: [], byClass: [] });
}

function trigger(caption, src) {
  const title = known.triggerTitle;
  const image = src && Object.assign(element("img"), { src, alt: title });
  return caption && element("figure", image, element("figcaption", element("strong", title), element("p.note", caption)));
}

function drawEvidence(round, verdict) {
  const measurements = new Map();
  round.figures.forEach(([name, range], column) => {
    const value = verdict.values[column] ?? null;
    if (value === null) return;
    const others = Object.hasOwn(verdict.others, name) ? verdict.others[name] : range;
    const decided = verdict.deciding.includes(name);
    if (!decided && others?.every((end) => end === value)) return; // The same for all, so it explains nothing.
    measurements.set(name, measurement(Object.hasOwn(verdict.applied, name) ? verdict.applied[name] : fieldOf(round, name), value, others, decided));
  });
  const rest = [...measurements].filter(([name]) => !verdict.deciding.includes(name)).map(([, made]) => made);
  $("key").hidden = !measurements.size;
  put($("deciding"), ...verdict.deciding.map((name) => measurements.get(name)));
  put($("figures"), rest.length > 0 && element("h3", verdict.deciding.length ? "Other figures" : "Figures"), ...rest);
  drawClasses(round, verdict.byClass);
}

function measurement({ title, meaning, limit, marks }, value, others, decided) {
  return element(
    decided ? "div.measurement.decided" : "div.measurement",
    element("p", element("strong", title), decided && element("span.tag", "decisive"), element("span.value", numberText(value))),
    typeof value === "number" && (others || marks.length > 0) && scale(value, others, marks),
    element("p.note", `${meaning} ${limit} `, others && element("span.others", `Others: ${rangeText(...others.map(numberText))}.`)),
  );
}

function rangeText(low, high) {
  return low === high ? `all ${low}` : `${low} to ${high}`;
}

/** The value as a dot, beside the others' range and the limits. */
function scale(value, others, marks) {
  const all = [value, ...(others ?? []), ...marks], low = Math.min(...all), span = Math.max(...all) - low;
  const at = (number) => (span ? (number - low) / span : 0.5);
  return element(
    "div.scale",
    others && styled(element("span.range"), { left: percent(at(others[0])), width: percent(at(others[1]) - at(others[0])) }),
    ...marks.map((mark) => styled(element("span.limit"), { left: percent(at(mark)) })),
    styled(element("span.dot"), { left: percent(at(value)) }),
  );
}

/** A chart for each kind of figure that has a value for each class. */
function drawClasses(round, tables) {
  const holder = $("classes"), shown = JSON.stringify([round.schema, known.classes, tables]);
  if (holder.shown === shown) return;
  holder.shown = shown;
  for (const chart of holder.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  holder.replaceChildren();
  for (const table of tables) {
    const series = Object.entries(table).map(([name, y]) => ({ ...fieldOf(round, name), y }));
    const { length } = series[0].y, named = known.classes.length === length, chart = element("div");
    const label = (i) => (named && known.classes[i] !== String(i) ? `${i} ${known.classes[i]}` : String(i));
    const gaps = series.some(({ y }) => y.includes(null)) && " Values that are not finite are left out.";
    holder.append(
      element("h3", series.length > 1 ? "By class" : `${series[0].title} by class`),
      element("p.note", series.map(({ meaning }) => meaning).join(" "), gaps),
      chart,
    );
    const index = Array.from({ length }, (_, i) => i);
    const labels = { tickvals: index, ticktext: index.map((i) => plain([...label(i)].slice(0, 16).join(""))) };
    const ticks = length <= 20 ? { ...labels, tickangle: named ? -50 : 0, ticklabeloverflow: "allow" } : {};
    const traces = series.map(({ title, y }, i) => ({
      name: plain(title), x: index, y, meta: title,
      ...(length <= 40 ? { type: "bar" } : { mode: "markers" }),
      marker: { color: SERIES[i % SERIES.length] },
    }));
    draw(chart, traces, {
      height: named ? 220 : 180, showlegend: series.length > 1,
      xaxis: axis("", { ...ticks, fixedrange: true }), yaxis: axis("", { zeroline: true, fixedrange: true }),
    }, { tip: ({ x, y, data }) => [element("p", `${data.meta}, class ${label(x)}: ${numberText(y)}`)] });
  }
}
