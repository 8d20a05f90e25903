// Shows the view that the address names, and handles the keys and the theme.

/** The views that have something to show. Each is made when it is first opened. */
const tabs = [
  {
    name: "overview",
    title: "Overview",
    make: overviewView,
    exists: data.sections.length > 0 || data.curves.series.length + data.phases.length === 0,
  },
  { name: "findings", title: "Findings", make: findingsView, exists: data.findings.length > 0 },
  { name: "source", title: "Source", make: sourceView, exists: data.files.length > 0 },
  { name: "flame", title: "Flame graph", make: flameView, exists: data.flames.length > 0 },
  {
    name: "locality",
    title: "Locality",
    make: localityView,
    exists: data.curves.series.length + data.caches.length > 0,
  },
  { name: "objects", title: "Objects", make: objectsView, exists: data.objects.length > 0 },
  { name: "phases", title: "Phases", make: phasesView, exists: data.phases.length > 0 },
]
  .filter((tab) => tab.exists)
  .map((tab) => ({ ...tab, link: h("a", { href: `#${tab.name}` }, tab.title) }));

/** @type {Map<string, View>} */
const views = new Map();
/** @type {View | undefined} */
let openView;

function route() {
  const [name, ...parts] = location.hash.slice(1).split("/");
  const first = tabs.find((other) => other.name === "phases" && !data.sections.length) ?? tabs[0];
  const tab = tabs.find((other) => other.name === name) ?? first;
  tabs.forEach((other) => other.link.setAttribute("aria-current", String(other === tab)));
  const view = views.get(tab.name) ?? tab.make();
  views.set(tab.name, view);
  if (view !== openView) {
    openView = view;
    replace(byId("view"), view.element);
    byId("view").scrollTop = 0;
    // The link that led here may be gone, and the keyboard must go on from somewhere.
    if (document.activeElement === document.body) byId("view").focus();
  }
  view.show?.(parts);
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  byId("theme").textContent = isDark ? "Light" : "Dark";
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    if (key === "Escape") target.blur();
    return;
  }
  const tab = /^\d$/.test(key) && tabs[Number(key) - 1];
  const search = byId("view").querySelector("input");
  if (tab) tab.link.click();
  else if (key === "/" && search) search.focus();
  else if (key === "t") byId("theme").click();
  else if (key === "?") byId("keys").click();
  else if (!openView?.key?.(key)) return;
  event.preventDefault();
}

const command = data.command.join(" ");
document.title = `${fileName(data.command[0] ?? "")} · Rewake`;
fill(byId("command"), { title: command }, [command]);
byId("totals").textContent = data.totals;
replace(
  byId("tabs"),
  tabs.map((tab) => tab.link),
);

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () =>
  setTheme(!document.documentElement.classList.contains("dark")),
);
document.addEventListener("keydown", onKey);
addEventListener("hashchange", route);
route();
