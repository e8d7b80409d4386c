// What the screen made of each site's data.

function drawScreen() {
  const screened = [...known.clients.values()].filter((client) => client.screening);
  $("screen").hidden = !screened.length;
  if (!screened.length) return;
  screened.sort((a, b) => a.screening.score - b.screening.score);
  const size = screened.length > 60 ? 6 : 9;
  const groups = (clients, place) => [
    ["Passed", { color: BLUE, size, opacity: 0.7 }, (each) => each.screening.accepted],
    ["Refused", { color: RED, size: size + 1, symbol: "x" }, (each) => !each.screening.accepted],
    [plain(labelOf(chosen.client)), { color: INK, size: 18, symbol: "circle-open" }, (each) => each.id === chosen.client],
  ].flatMap(([name, marker, belongs]) => {
    const members = clients.filter(belongs), points = members.map(place);
    const [x, y] = [0, 1].map((i) => points.map((point) => point[i]));
    return members.length ? [{ name, marker, mode: "markers", x, y, customdata: members.map((each) => each.id) }] : [];
  });
  const actions = {
    tip: ({ customdata }) => [heading(customdata), element("p", known.clients.get(customdata).screening.text)],
    click: ({ customdata }) => pick(customdata),
  };
  const embedded = screened.filter((client) => client.screening.point);
  draw($("embeddings"), groups(embedded, (client) => client.screening.point), {
    showlegend: true, xaxis: axis("First principal component"), yaxis: axis("Second"),
  }, actions);
  const thresholds = [...new Set(screened.map((client) => client.screening.threshold))];
  const rank = (client) => [screened.indexOf(client) + 1, Math.max(client.screening.score, 1e-3)];
  const heights = [...thresholds, ...[screened[0], screened.at(-1)].map((each) => rank(each)[1])].map(Math.log10);
  const [low, high] = [Math.min(...heights), Math.max(...heights)];
  draw($("scores"), groups(screened, rank), {
    showlegend: true,
    xaxis: axis("Sites, from the lowest score", { showgrid: false, showticklabels: false }),
    yaxis: axis("Score", { type: "log", range: [low - 0.15, high + 0.15], dtick: high - low < 2.5 ? "D2" : 1, minorloglabels: "complete" }),
    shapes: thresholds.map((y) => (
      { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: GREY, dash: "dash", width: 1.5 } }
    )),
  }, actions);
}
