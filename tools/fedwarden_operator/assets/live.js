// Keeping the page current, and saying so when it is not.

const POLL_MILLISECONDS = 2000, SILENCE_MILLISECONDS = 4000, PATIENCE_MILLISECONDS = 30_000;
const UNANSWERED = "The dashboard does not answer.";
const link = { readAt: null, trouble: "", detail: "", restarted: false, last: "" };

function drawNotices() {
  const { readAt, trouble, detail } = link;
  const state = readAt ? `This is the state as of ${readAt}.` : "Nothing has been read yet.";
  put(
    $("notices"),
    trouble && element("p.alert.urgent", element("strong", trouble), ` ${state} The page keeps trying.`, element("small", detail)),
    ...(known?.problems ?? []).map((text) => element("p.alert", text)),
  );
  document.body.style.setProperty("--notices", `${$("notices").offsetHeight}px`);
  if (given.live) put($("live"), readAt ? `${trouble ? "Stale" : "Live"}, as of ${readAt}` : "Waiting");
}

function report(trouble, detail = "") {
  Object.assign(link, { trouble, detail });
  drawNotices();
}

async function askForChanges() {
  const query = new URLSearchParams({ after: known?.revision ?? 0, ...(known?.mark && { mark: known.mark }) });
  // A proxy may serve the page under any path, with or without a closing slash.
  const address = `${location.origin}${location.pathname.replace(/\/?$/, "/changes")}?${query}`;
  const silence = setTimeout(report, SILENCE_MILLISECONDS, UNANSWERED);
  try {
    const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS * (known ? 1 : 10));
    return await (await fetch(address, { signal })).json();
  } catch {
    return null;
  } finally {
    clearTimeout(silence);
  }
}

function take({ view, follows, readAt }) {
  link.readAt = readAt;
  const text = JSON.stringify(view);
  if (!follows) {
    forget();
    history.replaceState(null, "");
    link.restarted = true;
    scrollTo(0, 0);
  } else if (text === link.last) {
    return;
  }
  link.last = text;
  absorb(view);
  drawPage();
}

async function poll() {
  const answer = await askForChanges();
  if (answer?.view) take(answer);
  if (answer) report(answer.failure && "The federation cannot be read.", answer.failure);
  else report(UNANSWERED);
  setTimeout(poll, POLL_MILLISECONDS);
}
