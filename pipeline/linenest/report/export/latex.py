"""Absorbers as a paper's tables, in LaTeX that needs no package."""

import itertools
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from linenest.absorbers.records import FITTED, Flag
from linenest.absorbers.result.abundances import abundances, is_saturated
from linenest.absorbers.result.results import AbsorberResult
from linenest.arrays import Records
from linenest.atomic.elements import SOLAR_SCALE
from linenest.constants import C_KMS

_ROWS_PER_PAGE, _CELL_CHARACTERS = 42, 20
_BLANK = r"$\cdots$"
_SYMBOLS = {symbol: "\\" + symbol for symbol in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    '"': r"\texttt{\char34}",
    **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "$-$"),
    # These would join into ligatures, or be taken for options of the line break before them.
    **{symbol: f"{{{symbol}}}" for symbol in "-`'[]*"},
    **dict(zip("ßøØłŁæ", (r"{\ss}", r"{\o}", r"{\O}", r"{\l}", r"{\L}", r"{\ae}"), strict=True)),
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = re.compile(
    r"GREEK SMALL LETTER (?!OMICRON|DIGAMMA|STIGMA|KOPPA|SAMPI|SHO|SAN|HETA)([A-Z]+)"
)
_DOUBTS = {
    Flag.BLENDED: "Blended with other absorption.",
    Flag.CONTAMINATED: "In the Lyman forest or a telluric band.",
    Flag.POOR_FIT: "The fit is poor.",
}


class Row(NamedTuple):
    system: int
    cells: list[str]
    notes: list[str]


def latex_files(result: AbsorberResult, systems: Sequence[int]) -> dict[str, str]:
    """Return the text of each table by its file's name, and of a document that shows them all."""
    for system in systems:
        result.part("systems", system)  # refuses one that is not there
    absorbers, components = (
        rows[np.isin(rows["system"], systems)] if systems else rows
        for rows in (result["absorbers"], result["components"])
    )
    ids = {row["system"]: row["id"].decode() for row in absorbers}
    ids = ids if len(result) > 1 or result.is_catalogue else {}
    tables = {
        "totals": _totals(absorbers[absorbers["status"] != b"failed"]),
        "components": _components(components, absorbers, result["systems"]["z"]),
        "abundances": _abundances(abundances(absorbers)),
    }
    name = escaped(textwrap.fill(result.title, 60))
    files = {
        f"{kind}.tex": "\\clearpage\n".join(
            _pages(kind, caption.replace("@", name), heads, rows, ids)
        )
        for kind, (caption, heads, rows) in tables.items()
        if rows
    }
    if files:
        files["tables.tex"] = (
            "\\documentclass{article}\n\\usepackage[margin=18mm]{geometry}\n\\begin{document}\n"
            + "".join(f"\\input{{{file}}}\n" for file in files)
            + "\\end{document}\n"
        )
    return files


def escaped(text: str) -> str:
    """Return LaTeX that prints a text. A character that the base fonts lack shows as its code."""
    return "".join(map(_character, " ".join(unicodedata.normalize("NFC", text).split())))


def _character(character: str) -> str:
    if character in _SYMBOLS or " " <= character <= "~":
        return _SYMBOLS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if greek := _GREEK.fullmatch(unicodedata.name(character, "")):
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _ion(name: bytes) -> str:
    parts = re.fullmatch(r"([A-Z][a-z]?)([IVX]+)(\**)", name.decode())
    if parts is None:
        return escaped(name.decode())
    return rf"{parts[1]}\,\textsc{{{parts[2].lower()}}}{parts[3]}"


def _decimals(error: float, usual: int, most: int) -> int:
    """Return how many show an error to two figures if it starts with 1 or 2, and else to one."""
    return (
        min(max(-math.floor(math.log10(error / 3.0)), 0), most) if 0 < error < math.inf else usual
    )


def _measured(value: float, below: float, above: float, usual: int = 2, most: int = 3) -> str:
    """A value with no error was fixed."""
    if np.isnan(value):
        return _BLANK
    n = _decimals(min(below, above) or max(below, above), usual, most)
    if not below + above > 0:
        return f"${value:z.{n}f}$"
    low, high = (f"{max(error, 10.0**-n):.{n}f}" for error in (below, above))
    return f"${value:z.{n}f}" + (rf" \pm {high}$" if low == high else f"^{{+{high}}}_{{-{low}}}$")


def _with_error(row: Any, name: str, usual: int, most: int) -> str:
    return _measured(row[name], row[f"{name}_err"], row[f"{name}_err"], usual, most)


def _interval(row: Any, name: str) -> str:
    return _measured(row[name], row[name] - row[f"{name}_lo"], row[f"{name}_hi"] - row[name])


def _limit(sign: str, value: float, n: int = 2) -> str:
    return _BLANK if np.isnan(value) else f"${sign} {value:z.{n}f}$"


def _totals(absorbers: Records) -> tuple[str, list[str], list[Row]]:
    rows = []
    for row in absorbers:
        logn, width = _interval(row, "logn_total"), _with_error(row, "ew_rest", 3, 4)
        notes = [text for flag, text in _DOUBTS.items() if row["flags"] & flag]
        if row["status"] not in FITTED:
            logn, width, notes = _limit("<", row["logn_total"]), _limit("<", row["ew_rest"], 3), []
        elif is_saturated(row):
            logn = f"${row['logn_total_lo']:.2f}$--${row['logn_total_hi']:.2f}$"
            notes.append("Saturated: the range that the data allow.")
        if row["status"] == b"ambiguous":
            logn = f"({logn})"
            notes.append("Ambiguous: the values hold if the absorption is this ion's.")
        cells = [_ion(row["ion"]), f"{row['z']:.5f}", logn]
        cells += [f"{row['logn_sys']:.2f}" if np.isfinite(row["logn_sys"]) else _BLANK]
        cells += [escaped(row["ew_line"].decode().split()[-1]), width]
        rows.append(Row(row["system"], [*cells, _with_error(row, "dv90", 0, 1)], notes))
    caption = (
        r"Total column densities in @, with $N$ in cm$^{-2}$. Errors span the 16th to 84th "
        r"percentiles, and upper limits are at $3\sigma$. $\sigma_\mathrm{sys}$ is a further error "
        r"of $\log N$, from lines that disagree."
    )
    heads = ["Ion", "$z$", r"$\log N$", r"$\sigma_\mathrm{sys}$", "Line", r"$W_\mathrm{r}$ (\AA)"]
    return caption, [*heads, r"$\Delta v_{90}$ (km\,s$^{-1}$)"], rows


def _components(
    components: Records, absorbers: Records, z_systems: Any
) -> tuple[str, list[str], list[Row]]:
    totals = {(row["system"], row["ion"]): row for row in absorbers}
    has_phases = "phase" in (components.dtype.names or ()) and len(set(components["phase"])) > 1
    rows = []
    for row in components:
        total, z = totals.get((row["system"], row["ion"])), row["z"]
        if total is None:  # a given model's ion that lies in no fitted region
            continue
        velocity_kms = C_KMS * math.log((1.0 + z) / (1.0 + z_systems[row["system"]]))
        error_kms = C_KMS * row["z_err"] / (1.0 + z)
        cells = [_ion(row["ion"]), f"{z:.6f}", _measured(velocity_kms, error_kms, error_kms, 1, 2)]
        cells += [_with_error(row, "b", 1, 2), _with_error(row, "logn", 2, 3)]
        if has_phases:
            cells.append(escaped(textwrap.shorten(str(row["phase"].astype(str)), 40)))
        notes = ["The ion is saturated, so only its total is bounded."] * is_saturated(total)
        notes += ["The ion is ambiguous."] * bool(total["status"] == b"ambiguous")
        notes += ["The ion is not detected."] * bool(total["status"] == b"upper_limit")
        notes += ["As given: no line of the ion was fitted."] * bool(total["status"] == b"failed")
        rows.append(Row(row["system"], cells, notes))
    systems = set(components["system"].tolist())
    zero = f"$z = {z_systems[min(systems)]:.6f}$" if len(systems) == 1 else "each system's redshift"
    caption = (
        rf"Voigt components in @, with $N$ in cm$^{{-2}}$ and velocities about {zero}. Errors are "
        "half the range from the 16th to the 84th percentile."
    )
    heads = ["Ion", "$z$", r"$v$ (km\,s$^{-1}$)", r"$b$ (km\,s$^{-1}$)", r"$\log N$"]
    return caption, heads + ["Phase"] * has_phases, rows


def _abundances(table: Records) -> tuple[str, list[str], list[Row]]:
    rows = []
    for row in table[np.isfinite(table["value_hi"])]:
        value = {
            b"": _interval(row, "value"),
            b"upper": _limit("<", row["value"]),
            b"lower": _limit(">", row["value"]),
            b"range": f"${row['value_lo']:z.2f}$ to ${row['value_hi']:z.2f}$",
        }[row["limit"]]
        note = row["note"].decode()
        cells = [row["element"].decode(), _ion(row["ion"]), f"{row['solar']:.2f}", value]
        rows.append(
            Row(row["system"], cells, [escaped(f"{note[0].upper()}{note[1:]}.")] if note else [])
        )
    caption = (
        f"Abundances of the gas in @, against {escaped(SOLAR_SCALE)}. They are not corrected for "
        "ionisation or dust, and their errors leave out those of the solar values."
    )
    return caption, ["X", "Ion", r"$12 + \log(\mathrm{X/H})_\odot$", "[X/H]"], rows


def _pages(
    kind: str, caption: str, heads: list[str], rows: list[Row], ids: dict[int, str]
) -> Iterator[str]:
    """Yield tables that each fit a page. A catalogue's id stands by the first row of its system."""
    if ids:
        heads, bare, rows = ["System", *heads], rows, []
        for system, group in itertools.groupby(bare, lambda row: row.system):
            parts, blank = textwrap.wrap(ids[system], _CELL_CHARACTERS), Row(system, [], [])
            for part, row in itertools.zip_longest(parts, group):
                row = row or blank
                rows.append(row._replace(cells=[escaped(part or ""), *row.cells]))
    for first in range(0, len(rows), _ROWS_PER_PAGE):
        page, body = rows[first : first + _ROWS_PER_PAGE], []
        notes = list(dict.fromkeys(note for row in page for note in row.notes))
        for row in page:
            marks = ",".join(str(n) for n, note in enumerate(notes, 1) if note in row.notes)
            body.append(" & ".join(row.cells + [marks] * bool(marks)) + r" \\")
        columns = heads + ["Notes"] * bool(notes)
        title = rf"\caption{{{caption}}}\label{{tab:{kind}}}"
        lines = [
            r"\begin{table*}",
            r"\centering\small\renewcommand{\arraystretch}{1.15}",
            r"\addtocounter{table}{-1}\caption{Continued.}" if first else title,
            r"\smallskip",
            rf"\begin{{tabular}}{{{'l' * (1 + bool(ids)):c<{len(columns)}}}}",
            r"\hline\hline",
            " & ".join(columns) + r" \\",
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            r"\par\smallskip\footnotesize",
            *(f"({n})~{note}" for n, note in enumerate(notes, 1)),
            r"\end{table*}",
        ]
        yield "".join(f"{line}\n" for line in lines)
