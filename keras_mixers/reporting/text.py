"""Results as plain text."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Markdown, with names on the left and figures on the right."""
    alignment = ["left", *["right"] * (len(headers) - 1)]
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment)


def export_summary(export: dict[str, Any]) -> str:
    lines = [
        f"{export['file']}: {export['precision']}, {export['bytes'] / 1e6:.2f} MB, "
        f"{export['milliseconds']:.2f} ms on one thread of this machine "
        f"(float32: {export['float32_bytes'] / 1e6:.2f} MB, "
        f"{export['float32_milliseconds']:.2f} ms)"
    ]
    if gate := export["gate"]:
        lines.append(
            f"It agrees with the Keras model on {gate['agreement']:.1%} of {gate['images']} images."
        )
    return "\n".join(lines + export_warnings(export))


def export_warnings(export: dict[str, Any]) -> list[str]:
    lines = [f"Repaired: {repair}." for repair in export["repairs"]]
    if export["precision"] == "int8" and export["milliseconds"] > export["float32_milliseconds"]:
        lines.append("int8 is slower than float32 on this CPU. Time both on the board.")
    if outside := export["outside_xnnpack"]:
        lines.append(f"XNNPACK does not take these operations: {', '.join(sorted(set(outside)))}.")
    return lines


def run_summary(report: dict[str, Any]) -> str:
    return (
        f"Accuracy on {report['images']} {report['split']} images: "
        f"{percent(report['accuracy'])} in {report['export']['precision']}, "
        f"{percent(report['float_accuracy'])} in Keras.\n" + export_summary(report["export"])
    )


def scores_summary(scores: dict[str, Any]) -> str:
    names = ["precision", "recall", "f1"]
    rows = [
        [row["label"], row["images"], *(percent(row[n]) for n in names)]
        for row in scores["classes"]
    ]
    return (
        f"{table(['class', 'images', *names], rows)}\n\n"
        f"Accuracy {percent(scores['accuracy'])}, balanced {percent(scores['balanced_accuracy'])}, "
        f"on {scores['images']} images (split: {scores['split']})"
    )
