"""A report as tables, and as one HTML page that loads nothing."""

import base64
import importlib.util
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import cv2

from mirage_sdk.arrays import Array
from mirage_sdk.evaluation.identification import COSINE_BINS
from mirage_sdk.evaluation.protocol import MODES

Report = dict[str, Any]
Table = list[Sequence[str]]  # the first row is the header

_STYLE = (
    "body{font:16px/1.5 sans-serif;max-width:64em;margin:2em auto;padding:0 1em}"
    "table{border-collapse:collapse;margin:1em 0}"
    "td,th{padding:.2em .8em;border-bottom:1px solid #ddd;text-align:left}"
    "img,svg{max-width:100%;height:auto}"
)


def summary(report: Report) -> list[str]:
    """Who was measured, and how alike the faces stayed."""
    return [
        f"{report['people']} people, {report['probes']} probes, worst of {report['keys']} keys",
        f"PSNR {report['psnr']:.2f} dB, SSIM {report['ssim']:.3f}, "
        f"shared pattern {report['shared_pattern']:.3f}, "
        f"cosine between keys {report['cosine_between_keys']:.2f}, "
        f"face found in {report['face_found']:.1%}, weak {report['weak']:.1%}",
    ]


def tables(report: Report) -> list[Table]:
    """The judges' scores, and the experiments' if there were any."""
    judges = report["judges"]
    scores: Table = [("rank-1 / TAR at FAR 0.001", *MODES, "share")]
    for name, each in judges.items():
        cells = (f"{each[mode]['rank1']:.1%} / {each[mode]['tar']:.1%}" for mode in MODES)
        scores.append((name, *cells, _number(each["share"])))
    shares: Table = [
        ("share under the first key", "PSNR", *judges),
        ("as above", "", *(_number(each["share_of_first_key"]) for each in judges.values())),
    ]
    for name, each in report["experiments"].items():
        shares.append((name, _number(each["psnr"]), *map(_number, each["share"].values())))
    return [scores, shares] if report["experiments"] else [scores]


def strength_plot(report: Report) -> str | None:
    """Share against PSNR, if two strengths or more were tried."""
    tried = [each for name, each in report["experiments"].items() if name.startswith("strength=")]
    lines = {
        judge: [(each["psnr"], each["share"][judge]) for each in tried]
        for judge, scores in report["judges"].items()
        if scores["share"] is not None
    }
    return _plot(lines, "PSNR after JPEG, dB", "share") if len(tried) > 1 and lines else None


def page(report: Report, sheet: Array) -> str:
    """The whole report, with its plots and its contact sheet."""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>MIRAGE evaluation</title>',
        f"<style>{_STYLE}</style><h1>MIRAGE evaluation</h1>",
        *(f"<p>{escape(line)}.</p>" for line in summary(report)),
        *map(_table, tables(report)),
        "<p>Reactive protects the probes, proactive the gallery, and linked both, under different "
        "keys. Share is the worse of reactive and proactive rank-1 accuracy over the clean one. "
        "Lower is better.</p>",
    ]
    if plot := strength_plot(report):
        parts += ["<h2>Strength</h2>", plot]
    middles = (COSINE_BINS[1:] + COSINE_BINS[:-1]) / 2
    for name, judge in report["judges"].items():
        lines = {
            group: [(x, y) for x, y in zip(middles, shares, strict=True) if y]
            for group, shares in judge["cosines"].items()
        }
        parts.append(f"<h2>{escape(name)}</h2><p>A match is above {judge['threshold']:.3f}.</p>")
        parts.append(_plot(lines, "cosine with the gallery photo", "share of pairs"))
    jpeg = base64.b64encode(cv2.imencode(".jpg", sheet)[1].tobytes()).decode()
    parts.append("<h2>Faces</h2><p>Each protected face is under its unprotected original.</p>")
    parts.append(f'<img alt="Faces before and after" src="data:image/jpeg;base64,{jpeg}"></html>')
    return "\n".join(parts)


def _plot(lines: Mapping[str, Sequence[tuple[float, float]]], x_name: str, y_name: str) -> str:
    if importlib.util.find_spec("matplotlib") is None:
        return "<p>Install the <code>plots</code> extra to see a plot here.</p>"
    from mirage_sdk.evaluation.plots import line_plot

    return line_plot(lines, x_name, y_name)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _table(rows: Table) -> str:
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"
