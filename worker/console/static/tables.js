// Keeps every table whole: one that is wider than its card is shown as a block for each row.

/**
 * Copy each column's heading to its cells, for the style sheet to show.
 * @param {HTMLTableElement} table
 */
function labelCells(table) {
  const headings = [...(table.tHead?.rows[0]?.cells ?? [])].map((each) => each.textContent ?? "");
  for (const row of table.tBodies[0]?.rows ?? []) {
    let column = 0;
    for (const cell of row.cells) {
      if (cell.colSpan === 1) cell.dataset.label = headings[column] ?? "";
      column += cell.colSpan;
    }
  }
}

/** Stack the tables that do not fit, and restore those that do. */
export function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    const holder = table.closest(".flush");
    if (!holder) continue;
    table.classList.remove("stacked");
    if (table.offsetWidth > holder.clientWidth + 1) {
      labelCells(table);
      table.classList.add("stacked");
    }
  }
}
