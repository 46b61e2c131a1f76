// What clicks and keys do.
const root = document.documentElement;
const toolbar = document.querySelector(".toolbar");
const viewer = document.getElementById("viewer");

function change(fields, method = "pushState") {
  const next = { ...view, ...fields };
  const spec = specAt.get(next.spec);
  show(spec && isShown(spec, next) ? next : { ...next, spec: "", at: "" });
  record(method);
}

function follow(link) {
  const { spec, at } = parse(link.hash);
  reveal({ ...view, spec, at });
  record("pushState");
}

function toggle(spec) {
  const isOpen = !rowOf(spec).open;
  setOpen(spec, isOpen);
  const { path } = spec.dataset;
  if (isOpen || view.spec === path) show({ ...view, spec: isOpen ? path : "", at: "" });
  refreshMarks(spec);
  record("replaceState");
}

function move(step) {
  const shown = [...list.children].filter((spec) => !spec.hidden);
  const at = shown.indexOf(document.activeElement.closest(".spec"));
  shown[at < 0 ? 0 : at + step]?.querySelector("summary").focus();
}

async function copy(control, text) {
  const label = (control.dataset.label ??= control.textContent);
  try {
    await navigator.clipboard.writeText(text);
    control.textContent = "Copied";
  } catch {
    // A page served over plain HTTP has no clipboard.
    control.textContent = control.matches("a") ? "Copy it from the address bar" : "Select to copy";
  }
  setTimeout(() => (control.textContent = label), 3000);
}

function zoom(button) {
  viewer.lastElementChild.replaceChildren(button.firstElementChild.cloneNode());
  viewer.showModal();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

const clicks = {
  ".copy-link": (link) => {
    follow(link);
    copy(link, link.href);
  },
  'a[href^="#spec="]': follow,
  ".row > summary": (summary) => toggle(summary.closest(".spec")),
  "[data-filter]": (button) => change({ filter: button.dataset.filter }),
  ".copy": (button) => copy(button, button.previousElementSibling.textContent),
  ".zoom": zoom,
  "#theme": switchTheme,
};

document.addEventListener("click", (event) => {
  if (event.target.closest("a") && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  const selector = Object.keys(clicks).find((each) => event.target.closest(each));
  if (!selector) return;
  event.preventDefault();
  clicks[selector](event.target.closest(selector));
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || viewer.open) return;
  if (event.key === "Escape") {
    if (view.filter || view.q) change({ filter: "", q: "" });
    search.blur();
  } else if (event.target === search && ["Enter", "ArrowDown"].includes(event.key)) {
    move(1);
  } else if (event.target.matches("input, select")) {
    return;
  } else if (event.key === "/") {
    search.focus();
  } else if (event.key === "j" || event.key === "k") {
    move(event.key === "j" ? 1 : -1);
  } else {
    return;
  }
  event.preventDefault();
});

// One search is one step of the history, however many keys it takes.
search.addEventListener("input", () => {
  change({ q: search.value }, view.q ? "replaceState" : "pushState");
});
sort.addEventListener("change", () => change({ sort: sort.value }));
addEventListener("popstate", arrive);

// The toolbar stays on top and may wrap, so whatever is scrolled to must clear its real height.
const clearToolbar = () => root.style.setProperty("--toolbar", `${toolbar.offsetHeight}px`);
new ResizeObserver(clearToolbar).observe(toolbar);
root.classList.add("scripted");
clearToolbar();
arrive();
setTimeout(indexInBackground, 0, [...specs]);
