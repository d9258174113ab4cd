"""A sheet as booktabs LaTeX or as Markdown."""

import re
from collections.abc import Callable
from itertools import groupby

from tabulate import tabulate

from vlmprune.report.sheet import FIDELITY, Entry, Line, Sheet

LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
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

    def escape(text: str) -> str:
        return text.translate(LATEX_ESCAPES)

    def score(entry: Entry) -> str:
        if entry.low is None or entry.high is None:
            return f"{entry.value:.2f}"
        return f"${entry.value:.1f}^{{+{entry.high - entry.value:.1f}}}_{{-{entry.value - entry.low:.1f}}}$"

    header = [escape(title) for title in _header(sheet)]
    body = [r"\toprule", " & ".join(header) + r" \\"]
    for _, lines in groupby(sheet.lines, key=lambda line: line.budget):
        body.append(r"\midrule")
        for line in lines:
            cells = _cells(sheet, line, escape, score)
            if not line.entries:
                cells[2:] = [rf"\multicolumn{{{len(header) - 2}}}{{c}}{{\emph{{not run}}}}"]
            body.append(" & ".join(cells) + r" \\")
    return "\n".join(
        [
            r"\begin{table*}[htp]",
            r"\centering",
            rf"\caption{{{escape(sheet.caption)}}}",
            r"\smallskip",
            r"\renewcommand{\arraystretch}{1.25}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    )


def markdown(sheet: Sheet) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text).replace("\n", " ")

    def score(entry: Entry) -> str:
        return f"{entry.value:.2f}" if entry.low is None else f"{entry.value:.1f} ({entry.low:.0f}–{entry.high:.0f})"

    rows = [_cells(sheet, line, escape, score) for line in sheet.lines]
    table = tabulate(rows, _header(sheet), tablefmt="github", disable_numparse=True)
    return f"## {sheet.heading}\n\n{escape(sheet.caption)}\n\n{table}\n"


def _header(sheet: Sheet) -> list[str]:
    return ["Sparsity", "Method", *sheet.columns, "Mean", *[FIDELITY, "Zeros"] * sheet.measured]


def _cells(sheet: Sheet, line: Line, escape: Callable[[str], str], score: Callable[[Entry], str]) -> list[str]:
    cells = [escape(line.budget), escape(line.label)]
    if not line.entries:
        return [*cells, "not run"]
    cells += [score(line.entries[column]) for column in sheet.columns]
    if not sheet.measured:
        return [*cells, f"{sheet.mean(line):.2f}"]
    return [*cells, f"{sheet.mean(line):.1f}", f"{line.entries[FIDELITY].value:.3f}", escape(f"{line.achieved:.1%}")]
