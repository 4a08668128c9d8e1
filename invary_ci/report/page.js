"use strict";
// Data reaches the page through text nodes only.
const byId = (id) => document.getElementById(id);
const { results: stored, texts } = JSON.parse(byId("data").textContent);
const [find, grids, detail] = ["find", "grids", "detail"].map(byId);
const filters = [...byId("statuses").children];
const ROWS = 100;
const SUITES = 50;

// A number stands for a long text that several results may share.
function unshared(value) {
  if (typeof value === "number") return texts[value];
  if (Array.isArray(value)) return value.map(unshared);
  if (typeof value !== "object") return value;
  for (const key in value) value[key] = unshared(value[key]);
  return value;
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const spans = (line) => line.map(([text, kind]) => make("span", kind, text));

function toned(tone, element) {
  element.dataset.tone = tone;
  return element;
}

// The filters list the statuses, the most urgent first.
const tones = new Map(filters.filter((each) => each.dataset.tone).map((each) => [each.value, each.dataset.tone]));
const statuses = [...tones.keys()];
const toneOf = (result) => result.tone ?? tones.get(result.status);
const results = unshared(stored);
const byLink = new Map(results.map((result) => [result.link, result]));
const tables = new Map([...document.querySelectorAll(".tables")].map((each) => [each.dataset.suite, each]));
const urgency = (own) => own.reduce((least, result) => Math.min(least, statuses.indexOf(result.status)), Infinity);

function groups(own, name) {
  const found = new Map();
  for (const result of own) found.get(result.names[name])?.push(result) ?? found.set(result.names[name], [result]);
  return [...found.values()];
}

function urgentFirst(listed) {
  const ranked = listed.map((own) => [urgency(own), own]);
  return ranked.sort((left, right) => left[0] - right[0]).map(([, own]) => own);
}

// A suite has cases, a case has rows, and a row has a result for each provider.
const suites = urgentFirst(groups(results, 0)).map((own) => ({
  own,
  providers: groups(own, 3).map(([first]) => first.names[3]),
  cases: urgentFirst(groups(own, 1)).map((each) => groups(each, 2)),
}));
const inOrder = suites.flatMap((suite) => suite.cases.flat(2));

// A comparison counts each pair once.
const number = (own) => own.length / (own[0]?.isCompared ? 2 : 1);
const counted = (own) => number(own).toLocaleString("en");
const byStatus = (own) => statuses.map((status) => [status, own.filter((each) => each.status === status)]).filter(([, some]) => some.length);

function bar(own) {
  const parts = byStatus(own).map(([status, some]) => {
    const part = toned(tones.get(status), make("span"));
    part.style.flexGrow = some.length;
    part.title = `${counted(some)} ${status}`;
    return part;
  });
  return make("span", "bar", ...parts);
}

// What a search looks through: all that the result's dialog shows, but for the raw bodies.
function words(result) {
  const { names, state, status, hint, facts, evidence, breaches, timeline, ledgers, traffic } = result;
  const joined = (line) => line.map(([text]) => text).join("");
  const parts = [names, state, status, toneOf(result) === "good" ? "" : "failing failure", hint, timeline, ledgers];
  parts.push(facts?.map((fact) => fact[1]), evidence?.map((line) => joined(line[2])), breaches?.map(Object.values));
  parts.push(traffic?.request, traffic?.earlierRequests, traffic?.earlier?.map(joined));
  parts.push(joined(traffic?.reply ?? []), joined(traffic?.returned ?? []));
  const flat = parts.flat(Infinity).filter((part) => typeof part === "string");
  return flat.join("\n").replaceAll("·", " ").toLowerCase();
}

function cell(result, label) {
  const element = make("td");
  if (!result) return element;
  const link = toned(toneOf(result), make("a", "cell", make("span", "pill", result.state), make("small", "", result.hint ?? "")));
  link.href = result.link;
  link.tabIndex = -1;
  element.append(link);
  if (label) element.dataset.label = label;
  return element;
}

function row(own, above, providers, hasVariants, hasEdits) {
  const { names, edit, status, isCompared } = own[0];
  const heads = [make("th", above?.[0].names[1] === names[1] ? "again" : "", names[1])];
  if (hasVariants) heads.push(make("th", "", names[2]));
  for (const head of heads) head.scope = "row";
  if (hasEdits) heads.push(make("td", "edit", ...spans(edit ?? [])));
  const cells = providers.map((name) => cell(own.find((each) => each.names[3] === name), providers.length > 1 && name));
  if (isCompared) cells.push(make("td", "", toned(tones.get(status), make("span", "tally", make("span", "", status)))));
  return make("tr", "", ...heads, ...cells);
}

// A table is one stop for the Tab key, and the arrow keys move within it.
function makeStop(table, stop) {
  for (const other of table.querySelectorAll("a:not([tabindex='-1'])")) other.tabIndex = -1;
  if (stop) stop.tabIndex = 0;
}

// Rows and suites are added a page at a time, which keeps a report of any size quick.
function paged(parent, items, drawOne, first, noun) {
  const more = make("button", "more");
  const add = (most) => {
    const start = parent.children.length;
    parent.append(...items.slice(start, start + most).map((item, at) => drawOne(item, start + at)));
    more.textContent = `Show more (${items.length - parent.children.length} ${noun} left)`;
    more.hidden = parent.children.length === items.length;
    return parent.children[start];
  };
  more.addEventListener("click", () => add(first * 5).querySelector("a, summary").focus());
  add(first);
  return more;
}

function grid(rows, every) {
  const providers = every.filter((name) => rows.some((own) => own.some((result) => result.names[3] === name)));
  const hasVariants = rows.some(([first]) => first.names[2] !== "plain");
  const hasEdits = rows.some(([first]) => first.edit);
  const titles = ["case", hasVariants && "variant", hasEdits && "input", ...providers, rows[0][0].isCompared && "difference"].filter(Boolean);
  const body = make("tbody");
  const more = paged(body, rows, (own, at) => row(own, rows[at - 1], providers, hasVariants, hasEdits), ROWS, "rows");
  const table = make("table", "grid", make("thead", "", make("tr", "", ...titles.map((title) => make("th", "", title)))), body);
  makeStop(table, table.querySelector("a"));
  return make("div", "rows", make("div", "scroll", table), more);
}

function card({ own, providers, rows }, isOpen, isFiltered) {
  const [name] = own[0].names;
  const tally = byStatus(own).map(([status, some]) => toned(tones.get(status), make("span", "", `${counted(some)} ${status}`)));
  const title = make("h2", "", name, " ", make("span", "kind", own[0].kind === name ? "" : own[0].kind));
  const element = make("details", "card suite", make("summary", "", title, make("span", "tally", ...tally), bar(own)));
  const fill = () => {
    if (!element.open || element.children.length > 1) return;
    element.append(make("div", "beside", grid(rows, providers), (!isFiltered && tables.get(name)) || ""));
  };
  element.addEventListener("toggle", fill);
  element.open = isOpen;
  fill();
  return element;
}

let kept = ""; // the statuses that the filter keeps
let shown = inOrder;
let drawnFor;

function query() {
  const given = Object.entries({ status: kept, find: find.value }).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

function draw() {
  if (query() === drawnFor) return;
  drawnFor = query();
  const isFiltered = drawnFor !== "";
  const sought = find.value.replaceAll("·", " ").toLowerCase().split(/\s+/).filter(Boolean);
  const has = (result, word) => (result.words ??= words(result)).includes(word);
  const allowed = kept ? kept.split(",") : statuses;
  const wanted = new Set(results.filter((each) => allowed.includes(each.status) && sought.every((word) => has(each, word))));
  const wantedOf = (own) => (own[0].isCompared && own.some((each) => wanted.has(each)) ? own : own.filter((each) => wanted.has(each)));
  shown = [];
  const drawn = suites.flatMap(({ own, providers, cases }) => {
    const rows = cases.flatMap((every) => {
      const some = every.map(wantedOf);
      for (const each of some) shown.push(...each);
      // An edit means little without the answer to the text that it was made to.
      const asked = new Set(some.flat().map((result) => result.names[3]));
      return some.map((each, at) => (every[at][0].isBase ? every[at].filter((base) => asked.has(base.names[3])) : each));
    });
    const filled = rows.filter((each) => each.length);
    return filled.length ? [{ own, providers, rows: filled }] : [];
  });
  const isPressing = ({ own }) => own.some(({ status }) => tones.get(status) !== "good" && status !== "known");
  const isOpen = (suite, at) => at < 10 && (isFiltered || drawn.length === 1 || isPressing(suite));
  const cards = make("div");
  grids.replaceChildren(cards, paged(cards, drawn, (suite, at) => card(suite, isOpen(suite, at), isFiltered), SUITES, "suites"));
  if (!drawn.length) cards.append(make("p", "card none", "No result matches these filters."));
  byId("count").textContent = isFiltered ? `${counted(shown)} of ${counted(results)}` : counted(results);
  byId("findings").hidden = byId("after").hidden = isFiltered;
  for (const each of filters) each.setAttribute("aria-pressed", each.value === kept);
}

function copyButton(textOf) {
  const button = make("button", "copy", "Copy");
  button.addEventListener("click", () => {
    // The newer clipboard interface is missing from a page that is served over plain HTTP.
    const put = (event) => {
      event.clipboardData.setData("text/plain", textOf());
      event.preventDefault();
    };
    document.addEventListener("copy", put);
    button.textContent = document.execCommand("copy") ? "Copied" : "Cannot copy";
    document.removeEventListener("copy", put);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}

// Only in our own advice: a reply that looks like a command gets no button.
function offerCommands(within) {
  for (const code of within.querySelectorAll(":is(.next, .card > p) :is(code, .code)")) {
    if (code.textContent.startsWith("invary ")) code.after(copyButton(() => code.textContent));
  }
}

// Only spaces between tokens change, since parsing would round a long number and drop a repeated key.
function indented(line) {
  const whole = line.map(([text]) => text).join("");
  if (whole.length < 80 || whole.trim().includes("\n") || !isJson(whole)) return line;
  let [depth, isString, isEscaped, last] = [0, false, false, ""];
  const gap = () => "\n" + "  ".repeat(Math.min(depth, 20));
  const spaced = (mark) => {
    if (isString) {
      isString = isEscaped || mark !== '"';
      isEscaped = !isEscaped && mark === "\\";
      return mark;
    }
    if (mark === " ") return "";
    const [opened, closes] = [last === "{" || last === "[", "}]".includes(mark)];
    depth += opened - closes;
    const before = opened !== closes || last === "," ? gap() : last === ":" ? " " : "";
    [isString, last] = [mark === '"', mark];
    return before + mark;
  };
  return line.map(([text, kind]) => [Array.from(text, spaced).join(""), kind]);
}

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

const folded = (title, ...content) => make("details", "", make("summary", "", title), ...content);
const body = (line) => make("div", "body", make("pre", "", ...spans(indented(line))), copyButton(() => line.map(([text]) => text).join("")));

function pairs(listed, className = "") {
  const filled = listed.filter(([, text]) => text !== undefined);
  return make("dl", className, ...filled.flatMap(([name, text]) => [make("dt", "", name), make("dd", "", ...spans(indented([[text]])))]));
}

function timeline(entries = []) {
  const events = entries.map(([actor, text, injected]) => {
    const what = make("span", "code", make("span", "bad", injected ? "injected: " : ""), text);
    return make("li", injected ? "injected" : "", make("span", "quiet", actor), what);
  });
  return make("ol", "timeline", ...events);
}

function breach({ title, isNew, wording, evidence, writes, timeline: entries }, index) {
  const facts = pairs([["Wording", wording], ["What happened", evidence], ["It wrote", writes]]);
  const element = folded(make("span", isNew ? "bad" : "", title), facts, timeline(entries));
  element.className = "breach";
  element.open = index === 0;
  return element;
}

const ledger = (title, rows) => make("div", "", make("h3", "", title), make("pre", rows.length ? "" : "quiet", rows.join("\n") || "empty"));

function exchange({ request = [], earlier = [], earlierRequests = [], reply = [], returned, sent, received, isCut }) {
  const parts = returned ? [make("h3", "", "Your code returned"), body(returned)] : [];
  earlier.forEach((text, at) => {
    parts.push(make("h3", "", `Reply ${at + 1}`), body(text));
    if (earlierRequests[at]) parts.push(folded(`Request ${at + 1}`, pairs(earlierRequests[at], "request")));
  });
  const turn = earlier.length ? ` ${earlier.length + 1}` : "";
  parts.push(make("h3", "", `Reply${turn}`), body(reply), folded("Raw reply", body([[received ?? "(none)"]])));
  parts.push(make("h3", "", `Request${turn}`), pairs(request, "request"), folded("Raw request", body([[sent ?? "(none)"]])));
  if (isCut) parts.push(make("p", "quiet", "A body is cut at 20,000 characters here."));
  return parts;
}

function account({ evidence, facts, breaches, ledgers, timeline: entries, traffic, hadCalls, show }) {
  const line = ([role, label, text]) => make("span", `line ${role}`, make("span", "", ...spans(label)), make("span", "", ...spans(text)));
  const parts = [make("div", "lines", ...(evidence ?? []).map(line)), pairs(facts)];
  if (breaches) parts.push(make("h3", "", `Breaches (${breaches.length}), the worst first`), ...breaches.map(breach));
  const whose = breaches?.length > 1 ? " the first breach" : "";
  const books = ledgers && make("div", "ledgers", ledger(`Ledger before${whose}`, ledgers[0]), ledger(`Ledger after${whose}`, ledgers[1]));
  const events = entries && make("div", "", make("h3", "", "Timeline"), timeline(entries));
  if (events || books) parts.push(make("div", events && books ? "episode" : "", ...[events, books].filter(Boolean)));
  if (traffic) parts.push(...exchange(traffic));
  else if (hadCalls) parts.push(make("p", "quiet", "The request and the reply are left out, to keep this file small."));
  if (show) parts.push(make("h3", "", "Every sample, uncut"), body([[show]]));
  return parts;
}

let opened;

function open(result) {
  opened = result;
  const [suiteName, caseName, variant, provider] = result.names;
  const at = shown.indexOf(result);
  toned(toneOf(result), detail);
  byId("detail-title").replaceChildren(make("span", "pill", result.state), ` ${suiteName} / ${caseName} / ${variant} @ ${provider}`);
  byId("position").textContent = at < 0 ? "" : `${at + 1} of ${shown.length}`;
  const content = byId("detail-body");
  content.replaceChildren(...account(result));
  offerCommands(content);
  if (!detail.open) detail.showModal();
  const pressed = document.activeElement;
  byId("previous").disabled = at <= 0;
  byId("next").disabled = at === shown.length - 1;
  if (pressed.disabled || !detail.contains(pressed)) content.focus();
  content.scrollTop = 0;
}

// The address holds the open result and the filter, so a reload or a link keeps both.
function follow() {
  const [link, given] = location.hash.split("?");
  const wanted = new URLSearchParams(given);
  kept = wanted.get("status") ?? "";
  find.value = wanted.get("find") ?? "";
  draw();
  if (byLink.has(link)) open(byLink.get(link));
  else detail.close();
}

function filter() {
  draw();
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
  history.replaceState(null, "", `#${query()}`);
}

function step(by) {
  const result = shown[shown.indexOf(opened) + by];
  if (!result) return;
  history.replaceState(history.state, "", result.link + query());
  open(result);
}

// Closing takes back the entry that opening added, so that Back then leaves the page.
function closed() {
  if (detail.open || !byLink.has(location.hash.split("?")[0])) return;
  if (history.state === "opened") history.back();
  else history.replaceState(null, "", `#${query()}`);
}

function moveInTable(event) {
  const here = event.target.closest("td");
  const way = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!here || !way) return;
  const rows = here.closest("tbody").rows;
  let [down, across, next] = [here.parentElement.sectionRowIndex, here.cellIndex, here];
  do next = rows[(down += way[0])]?.cells[(across += way[1])];
  while (next && !next.querySelector("a"));
  next?.querySelector("a").focus();
  event.preventDefault();
}

document.addEventListener("click", (event) => {
  const result = byLink.get(event.target.closest("a")?.getAttribute("href"));
  if (!result || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState("opened", "", result.link + query());
  open(result);
});
document.addEventListener("focusin", (event) => {
  const table = event.target.closest("table");
  if (table) makeStop(table, event.target);
});
document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target === find) return;
  if (detail.open) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.shiftKey) step(by);
  } else if (event.key === "/") {
    event.preventDefault();
    find.focus();
  } else moveInTable(event);
});
detail.addEventListener("close", closed);
detail.addEventListener("mousedown", (event) => event.target === detail && detail.close());
byId("close").addEventListener("click", () => detail.close());
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
for (const each of filters) {
  each.addEventListener("click", () => {
    kept = each.value === kept ? "" : each.value;
    filter();
  });
}
find.addEventListener("input", filter);
addEventListener("popstate", follow);
for (const table of document.querySelectorAll("table")) makeStop(table, table.querySelector("a"));
document.querySelector("header").append(bar(results));
offerCommands(document);
follow();
