"""Print a benchmark's figures as a Markdown table."""

from tabulate import tabulate

Metrics = dict[str, float]


def print_columns(columns: dict[str, Metrics]) -> None:
    """Print a column for each input, and a row for each measure."""
    names = next(iter(columns.values()))
    rows = [[name, *(each[name] for each in columns.values())] for name in names]
    print(tabulate(rows, ["", *columns], "github", floatfmt=".2f"))
