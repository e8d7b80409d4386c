// Putting the page together, and answering the reader.

const DOUBLE_CLICK_MILLISECONDS = 500;
const RESTARTED = "The store now holds another history, so the page was loaded afresh.";
const clicks = { count: 0, node: null, before: null, revealing: null };

function drawPage() {
  document.title = `${known.federation} · fedwarden`;
  put($("federation"), known.federation);
  drawNotices();
  put($("alerts"), ...[link.restarted && RESTARTED, known.banner, ...known.backdoors, ...known.warnings].map((text) => text && element("p.alert", text)));
  const card = ([label, text]) => element(text.length > 34 ? "div.wide" : "div", element("dt", label), element("dd", text));
  put($("summary"), ...known.summary.map(card));
  put($("source"), known.source);
  put($("not-searched"), known.notSearched);
  put($("repairs"), known.repairs && `In the last round, ${known.repairs}`);
  const reviewed = known.rounds.length > 0 && known.clients.size > 0;
  document.querySelector("main").hidden = false;
  for (const node of document.querySelectorAll(".reviewed")) node.hidden = !reviewed;
  document.querySelector("aside").hidden = !known.clients.size;
  if (reviewed) {
    drawMap();
    drawAccuracy();
    drawCurves();
  } else {
    put($("map-note"), "No update has been reviewed yet.");
  }
  drawMetrics();
  drawScreen();
  if (known.clients.size) drawClient();
  $("unzoom").hidden = !chosen.zoom && !Object.keys(chosen.charts).length;
  remember();
}

/** Choose by a click, and bring the answer into view unless a second click follows. */
function pick(client, round = null) {
  if (clicks.count > 1) return;
  choose(client, round);
  drawPage();
  clearTimeout(clicks.revealing);
  clicks.revealing = setTimeout(reveal, DOUBLE_CLICK_MILLISECONDS);
}

function reveal() {
  const panel = document.querySelector("aside");
  panel.scrollTop = 0;
  if (getComputedStyle(panel).position === "sticky") return;
  hideTip();
  panel.scrollIntoView();
}

/** A double click zooms out, and takes back what its first click chose. */
function listenToClicks() {
  addEventListener("mousedown", ({ detail, target }) => {
    Object.assign(clicks, { count: detail, node: target.closest?.(".zoomable") });
    if (detail === 1) clicks.before = [chosen.client, chosen.round];
  }, true);
  addEventListener("mouseup", () => {
    if (clicks.count !== 2 || !clicks.node) return;
    clearTimeout(clicks.revealing);
    clicks.node.zoomOut();
    choose(...clicks.before);
    setTimeout(drawPage);
  }, true);
}

function listenToControls() {
  const on = (id, kind, change) => $(id).addEventListener(kind, ({ target }) => {
    change(target.value);
    drawPage();
  });
  const sort = () => (chosen.rows = sortedIds());
  on("client", "change", (id) => choose(id));
  on("round", "change", (number) => choose(chosen.client, Number(number)));
  on("figure", "change", (figure) => (chosen.figure = figure));
  on("metric", "change", (metric) => (chosen.metric = metric));
  on("order", "change", sort);
  on("sort", "click", sort);
  on("unzoom", "click", () => Object.assign(chosen, { zoom: null, charts: {} }));
  on("search", "input", () => sought() && choose(sought()));
  on("tall", "change", () => {});
}

forget();
listenToMap();
listenToClicks();
listenToControls();
if (given.view) {
  absorb(given.view);
  drawPage();
}
if (given.live) {
  drawNotices();
  poll();
}
