for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const numeric = heading.classList.contains("number");
    const before = heading.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    // Small rows do not stay together once they are sorted.
    body.querySelector("tr.fold")?.remove();
    for (const row of body.rows) row.classList.remove("small");
    const cell = (row) => row.cells[heading.cellIndex];
    const number = (row) => Number(cell(row).dataset.value ?? -Number.MAX_SAFE_INTEGER);
    const compare = numeric
      ? (a, b) => number(a) - number(b)
      : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
    body.append(...[...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b))));
  });
}

// Paper cannot be clicked.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
