"""A sheet as booktabs LaTeX or as Markdown."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby

from tabulate import tabulate

from vlmprune.report.sheet import Entry, Line, Sheet

LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"α": r"$\alpha$", "–": "--"}
)
LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[margin=18mm]{geometry}
\usepackage{booktabs,graphicx}
\pagestyle{empty}
\begin{document}
%s\end{document}
"""


def latex(sheet: Sheet) -> str:
    """A float to \\input. It needs the packages booktabs and graphicx."""

    def score(entry: Entry) -> str:
        if entry.low is None or entry.high is None:
            return _escape_latex(_plain(entry)).replace("±", r"$\pm$")
        value = f"{entry.value:{'+' * entry.signed}z.1f}"
        return f"${value}^{{+{entry.high - entry.value:.1f}}}_{{-{entry.value - entry.low:.1f}}}$"

    header, body = _header(sheet), []
    for _, lines in groupby(sheet.lines, key=lambda line: line.budget):
        body.append(r"\midrule")
        for line in lines:
            cells = _cells(sheet, line, _escape_latex, score)
            if not line.entries:
                cells[2:] = [rf"\multicolumn{{{len(header) - 2}}}{{c}}{{\emph{{not run}}}}"]
            body.append(_latex_row(cells))
    return _float(sheet.caption, header, body)


def latex_table(caption: str, header: list[str], rows: list[list[str]]) -> str:
    """The same, of plain text."""
    return _float(caption, header, [r"\midrule", *(_latex_row(map(_escape_latex, row)) for row in rows)])


def _float(caption: str, header: list[str], body: list[str]) -> str:
    return "\n".join(
        [
            r"\begin{table*}[htp]",
            r"\centering",
            rf"\caption{{{_escape_latex(caption)}}}",
            r"\smallskip",
            r"\renewcommand{\arraystretch}{1.25}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}",
            r"\toprule",
            _latex_row(map(_escape_latex, header)),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    )


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_latex(text: str) -> str:
    return text.translate(LATEX_ESCAPES)


def markdown(sheet: Sheet) -> str:
    def score(entry: Entry) -> str:
        if entry.signed:
            return f"{entry.value:+z.1f} ({entry.low:+z.1f} to {entry.high:+z.1f})"
        return _plain(entry) + ("" if entry.low is None else f" ({entry.low:.0f}–{entry.high:.0f})")

    table = markdown_table(_header(sheet), [_cells(sheet, line, escape_markdown, score) for line in sheet.lines])
    return f"## {sheet.heading}\n\n{escape_markdown(sheet.caption)}\n\n{table}\n"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#$~!])", r"\\\1", " ".join(text.splitlines()))


def _plain(entry: Entry) -> str:
    deviation = "" if entry.deviation is None else f" ± {entry.deviation:.{entry.digits}f}"
    return f"{entry.value:.{entry.digits}f}{entry.unit}{deviation}"


def _header(sheet: Sheet) -> list[str]:
    return [sheet.budget, "Method", *sheet.columns, *sheet.details]


def _cells(sheet: Sheet, line: Line, escape: Callable[[str], str], score: Callable[[Entry], str]) -> list[str]:
    cells = [escape(line.budget), escape(line.label)]
    if not line.entries:
        return [*cells, "not run"]
    return cells + [score(line.entries[title]) if title in line.entries else "" for title in _header(sheet)[2:]]
