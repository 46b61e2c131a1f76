"use strict";
const root = document.documentElement;
const list = document.getElementById("specs");
const search = document.getElementById("search");
const filters = [...document.querySelectorAll("[data-filter]")];
const specs = [...list.children];
const bars = new Map([...document.querySelectorAll(".lanes a")].map((bar) => [bar.hash, bar]));
const texts = new Map();
let kind = "all";
root.classList.add("scripted");

function textOf(spec) {
  if (!texts.has(spec)) texts.set(spec, spec.textContent.toLowerCase());
  return texts.get(spec);
}

function applyFilters() {
  const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  let shown = 0;
  for (const spec of specs) {
    spec.hidden = !(
      spec.dataset.kinds.split(" ").includes(kind) &&
      terms.every((term) => textOf(spec).includes(term))
    );
    bars.get(`#${spec.id}`)?.classList.toggle("dimmed", spec.hidden);
    shown += !spec.hidden;
  }
  for (const button of filters) button.setAttribute("aria-pressed", button.dataset.filter === kind);
  document.getElementById("matches").textContent =
    shown === specs.length ? "" : `${shown} of ${specs.length} specs match. Esc shows all.`;
}

function clearFilters() {
  kind = "all";
  search.value = "";
  applyFilters();
}

function reveal(hash) {
  const spec = specs.find((candidate) => `#${candidate.id}` === hash);
  if (!spec) return;
  if (spec.hidden) clearFilters();
  spec.open = true;
  spec.firstElementChild.focus({ preventScroll: true });
  spec.scrollIntoView();
}

function move(step) {
  const shown = [...list.children].filter((spec) => !spec.hidden);
  const at = shown.indexOf(document.activeElement.closest(".spec"));
  shown[at < 0 ? 0 : at + step]?.firstElementChild.focus();
}

search.addEventListener("input", applyFilters);
for (const button of filters) {
  button.addEventListener("click", () => {
    kind = button.dataset.filter;
    applyFilters();
  });
}

document.getElementById("sort").addEventListener("change", ({ target: { value: key } }) => {
  const direction = key === "order" ? 1 : -1;
  const byKey = (a, b) => direction * (a.dataset[key] - b.dataset[key]);
  list.append(...(key === "urgency" ? specs : [...specs].sort(byKey)));
});

document.getElementById("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
});

document.addEventListener("click", ({ target }) => {
  const zoom = target.closest(".zoom");
  zoom?.setAttribute("aria-pressed", zoom.getAttribute("aria-pressed") === "false");
  const bar = target.closest(".lanes a");
  if (bar) reveal(bar.hash);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    clearFilters();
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

addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
