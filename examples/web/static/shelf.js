const form = document.querySelector("form");
const problem = document.querySelector("[role=alert]");

async function send(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) });
  problem.textContent = response.ok ? "" : (await response.json()).error;
  return response.ok;
}

function row(book) {
  const box = Object.assign(document.createElement("input"), { type: "checkbox" });
  box.checked = book.finished;
  box.onchange = () => send("PATCH", `/api/books/${book.id}`, { finished: box.checked }).then(show);
  const label = document.createElement("label");
  label.append(box, Object.assign(document.createElement("span"), { textContent: book.title }));
  const item = document.createElement("li");
  item.append(label);
  return item;
}

async function show() {
  const books = await (await fetch("/api/books")).json();
  const left = books.filter((book) => !book.finished).length;
  document.querySelector("ul").replaceChildren(...books.map(row));
  document.querySelector("[role=status]").textContent = `${left} of ${books.length} left to read`;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (await send("POST", "/api/books", { title: form.elements.title.value })) {
    form.reset();
    await show();
  }
};

show();
