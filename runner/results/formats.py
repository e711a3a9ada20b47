"""Tables as Markdown, LaTeX and CSV. In each, text stays text."""

import csv
import io
import re
from collections.abc import Mapping

from tabulate import tabulate

from runner.results.tables import DETECT, ROLES, Mean, Table, by_probe, by_role

MARKUP = re.compile(r"[\\`*\[\]|~$#&]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain
LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a row's end, these would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
FORMULA_STARTS = ("=", "+", "-", "@")


def cell(value: object) -> str:
    if isinstance(value, Mean):
        return cell(value.value) + ("" if value.deviation is None else f" ± {cell(value.deviation)}")
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3f}"
    return "" if value is None else " ".join(str(value).split())


def markdown_text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", cell(value)).replace("<", "&lt;")


def markdown(table: Table) -> str:
    header, *rows = ([markdown_text(value) for value in row] for row in (table.header, *table.rows))
    return tabulate(rows, header, "github", disable_numparse=True)


def latex(table: Table) -> str:
    header, *rows = (
        " & ".join(cell(value).translate(LATEX) for value in row) + r" \\" for row in (table.header, *table.rows)
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    return "\n".join([start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])


def comma_separated(table: Table) -> str:
    def inert(value: object) -> object:
        return (
            ("'" if cell(value).startswith(FORMULA_STARTS) else "") + cell(value) if isinstance(value, str) else value
        )

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(inert, row) for row in (table.header, *table.rows))
    return text.getvalue()


def before_and_after(metrics: Mapping[str, float]) -> str:
    """One run's metrics, for the terminal."""
    table = by_role(metrics)
    others = [f"{name}: {cell(value)}" for name, value in metrics.items() if not name.startswith((*ROLES, DETECT))]
    probes = [f"\n{markdown(probe)}" for probe in by_probe(metrics).values()]
    return "\n".join([markdown(table) if table.rows else "No model was evaluated.", *others, *probes])
