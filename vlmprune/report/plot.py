"""Accuracy against sparsity."""

from pathlib import Path

from vlmprune.core.files import replacing
from vlmprune.report.sheet import FIDELITY, Sheet

STYLES = {  # Okabe and Ito's colours, which colour-blind readers can tell apart
    "Magnitude": ("#777777", "x"),
    "Wanda": ("#0072B2", "o"),
    "SparseGPT": ("#009E73", "s"),
    "ECoFLaP": ("#E69F00", "^"),
    "Multiflow": ("#56B4E9", "v"),
    "PORTA": ("#D55E00", "D"),
    "PORTA (released)": ("#CC79A7", "d"),
}


def plot(sheet: Sheet, path: Path) -> None:
    """The mean score and, for measured rows, fidelity. The dense model is a dashed line."""
    from matplotlib.figure import Figure

    panels = ["Mean score (%)", *[FIDELITY] * sheet.measured]
    figure = Figure(figsize=(2.2 + 4 * len(panels), 3.8), layout="constrained")
    lines = [line for line in sheet.lines if line.entries and line.kind == "sparsity"]
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for label in dict.fromkeys(line.label for line in lines):
            own = [line for line in lines if line.label == label]
            x = [100 * line.ratio for line in own]
            y = [line.entries[FIDELITY].value if panel == FIDELITY else sheet.mean(line) for line in own]
            if x == [0]:
                axes.axhline(y[0], color="black", linestyle="--", linewidth=1, label=label)
            else:
                colour, marker = STYLES.get(label, (None, "*"))
                axes.plot(x, y, color=colour, marker=marker, markersize=5, label=label)
        axes.set(xlabel="Sparsity (%)", ylabel=panel, xticks=sorted({100 * line.ratio for line in lines} - {0}))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    legend = figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    for text in [*legend.get_texts(), figure.suptitle(f"{sheet.heading} ({sheet.model})", fontsize=10)]:
        text.set_parse_math(False)
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=130, metadata={"Software": None})
