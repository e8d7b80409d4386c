// The map: a row for each client and a column for each round. Its units are rounds and rows.

const MAP_HEIGHT = 620, LABEL_HEIGHT = 14, ROW_HEIGHT = 22, DRAG_PIXELS = 6;

function shape(className, outline) {
  const made = document.createElementNS($("cells").namespaceURI, "path");
  made.setAttribute("class", className);
  made.setAttribute("d", outline);
  return made;
}

function box(round, row, width = 1) {
  return `M${round - 0.5} ${row}h${width}v1h${-width}z`;
}

/** One outline for each outcome, since a hundred thousand elements are slow to draw. */
function outlines(clients, rounds) {
  const found = new Map(Object.keys(known.outcomes).map((outcome) => [outcome, []]));
  clients.forEach((client, row) => {
    const outcomes = rounds.map((round) => cellAt(client, round).outcome);
    for (let start = 0, end = 1; start < rounds.length; end++) {
      if (outcomes[end] === outcomes[start] && rounds[end].number === rounds[end - 1].number + 1) continue;
      found.get(outcomes[start]).push(box(rounds[start].number, row, end - start));
      start = end;
    }
  });
  return [...found].filter(([, boxes]) => boxes.length).map(([outcome, boxes]) => [outcome, boxes.join("")]);
}

function drawMap() {
  const ids = matching(chosen.rows), [first, last] = shownRounds(), width = last + 1 - first;
  const rounds = known.rounds.filter(({ number }) => first <= number && number <= last);
  const fitted = Math.min(ROW_HEIGHT, MAP_HEIGHT / ids.length), row = ids.indexOf(chosen.client);
  const height = $("tall").checked ? Math.max(fitted, LABEL_HEIGHT) : fitted, labelled = height >= LABEL_HEIGHT;
  const filled = outlines(ids.map((id) => known.clients.get(id)), rounds);
  const between = [
    ...(labelled ? ids.map((_, i) => `M${first - 0.5} ${i}h${width}`) : []),
    ...(labelled && width <= 80 ? rounds.map(({ number }) => `M${number - 0.5} 0v${ids.length}`) : []),
  ];
  const undone = known.stretches.filter(({ note }) => note).map((each) => `M${each.first - 0.5} 0H${each.last + 0.5}v${ids.length}H${each.first - 0.5}z`);
  const boundaries = [...known.modes.slice(1), ...known.stretches.slice(1)].map((each) => `M${each.first - 0.5} 0v${ids.length}`);
  $("cells").setAttribute("viewBox", `${first - 0.5} 0 ${width} ${ids.length}`);
  styled($("cells"), { height: `${height * ids.length}px` });
  put(
    $("cells"),
    ...filled.map(([outcome, outline]) => shape(`cell ${outcome}`, outline)),
    undone.length > 0 && shape("undone", undone.join("")),
    shape("between", between.join("")),
    shape("boundary", boundaries.join("")),
    row >= 0 && shape("chosen", box(chosen.round, row)),
  );
  const label = (id) => Object.assign(
    element(id === chosen.client ? "li.chosen" : "li", element("bdi", nameOf(id, labelOf(id)))), { title: id },
  );
  const above = labelled ? 0 : Math.max(0, Math.min(height * (row + 0.5) - LABEL_HEIGHT / 2, MAP_HEIGHT - LABEL_HEIGHT));
  styled($("rows"), { lineHeight: `${Math.max(height, LABEL_HEIGHT)}px`, paddingTop: `${above}px` });
  put($("rows"), ...ids.filter((id) => labelled || id === chosen.client).map(label));
  drawAxes(first, last);

  put($("legend"), ...filled.map(([outcome]) => element("li", swatch(outcome), known.outcomes[outcome].label)));
  $("tall").parentNode.hidden = fitted >= LABEL_HEIGHT;
  $("sort").hidden = sortedIds().every((id, i) => id === chosen.rows[i]);
  put($("map-note"), [
    ids.length < chosen.rows.length && `${ids.length} of ${chosen.rows.length} clients match.`,
    !labelled && `Each of the ${ids.length} rows is a client.`,
    "Point at a cell for its reasons, click for its evidence, drag to zoom.",
    known.rounds[0].number > 1 && `The rounds before ${roundName(known.rounds[0].number)} are left out.`,
  ].filter(Boolean).join(" "));
}

/** The rounds below the map and, above it, which were only observed or were undone, if any. */
function drawAxes(first, last) {
  const width = last + 1 - first, along = (number) => percent((number - first) / width);
  const tick = ([at, label]) => styled(element("span", label), { left: along(at + 0.5) });
  put($("ticks"), ...roundTicks(first, last, $("cells").clientWidth).map(tick));
  const band = (kind, { title, ...span }) => {
    const [from, to] = [Math.max(first, span.first), Math.min(last, span.last)];
    const made = Object.assign(element(kind, title), { title });
    return from <= to && styled(made, { left: along(from), width: percent((to + 1 - from) / width) });
  };
  $("modes").hidden = known.modes.every(({ enforced }) => enforced);
  put($("modes"), ...known.modes.map((each) => band(each.enforced ? "span" : "span.observed", each)));
  $("stretches").hidden = known.stretches.length < 2 && !known.stretches[0].note;
  put($("stretches"), ...known.stretches.map((each) => band(each.note ? "span.undone" : "span", each)));
}

/** The client and the round's number nearest to the pointer. */
function pointedAt({ clientX, clientY }) {
  const frame = $("cells").getBoundingClientRect(), ids = matching(chosen.rows), [first, last] = shownRounds();
  const among = (share, length) => Math.max(0, Math.min(length - 1, Math.floor(share * length)));
  return [
    ids[among((clientY - frame.top) / frame.height, ids.length)],
    first + among((clientX - frame.left) / frame.width, last + 1 - first),
  ];
}

function listenToMap() {
  const grid = $("grid");
  let press = null, tapped = null;
  const dragged = (event) => press && Math.abs(event.clientX - press.x) > DRAG_PIXELS;
  const release = () => {
    press = null;
    $("brush").hidden = true;
  };
  grid.onpointerdown = (event) => {
    tapped = null;
    if (event.button) return;
    press = { x: event.clientX, cell: pointedAt(event) };
    grid.setPointerCapture(event.pointerId);
  };
  grid.onpointermove = (event) => {
    const [id, number] = pointedAt(event), round = roundAt(number);
    if (dragged(event)) {
      const left = Math.min(press.x, event.clientX) - grid.getBoundingClientRect().left;
      styled($("brush"), { left: `${left}px`, width: `${Math.abs(event.clientX - press.x)}px` }).hidden = false;
    }
    if (dragged(event) || !round || event.pointerType === "touch") return hideTip();
    showTip([heading(id, `, round ${roundName(number)}`), ...cellLines(known.clients.get(id), round)], event);
  };
  grid.onpointerup = (event) => {
    if (dragged(event)) {
      chosen.zoom = [press.cell[1], pointedAt(event)[1]].sort((a, b) => a - b);
      drawPage();
    } else {
      tapped = press?.cell;
    }
    release();
  };
  // Only a click tells whether it is the first or the second.
  grid.onclick = () => tapped && pick(...tapped);
  grid.onpointercancel = release;
  grid.onpointerleave = hideTip;
  grid.zoomOut = () => (chosen.zoom = null);
  $("rows").onclick = ({ target }) => target.closest("li") && pick(target.closest("li").title);
  addEventListener("resize", () => known?.rounds.length && drawAxes(...shownRounds()));
}
