"""Apples and pears for the lesson in apples_pears.py: generated, downloaded, or read from your own CSV file."""

import hashlib
import http.client
import io
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd

ARTICLE_URL = (
    "https://raw.githubusercontent.com/DLSchool/dlschool_old/master/materials/homeworks/hw04/data/apples_pears.csv"
)
ARTICLE_SHA256 = "8e00eb9594010ac25f3739e283a8158e95a6e492c50007a40c0ad8a2ce473426"
ARTICLE_VALUES_SHA256 = "a013de209b1c987a45c26757d778f576f14f8e2f485e51189097db4b77da1302"  # as float32
COLUMNS = ["yellowness", "symmetry", "target"]
SEPARATORS = ",;\t|"
MIN_ROWS = 5  # one row in five is held out
MAX_FEATURE = 1_000_000  # far beyond what trains well, and far below what overflows float32
MAX_DOWNLOAD_BYTES = 1_000_000  # the article's file has 43 kB

Fruit = tuple[np.ndarray, np.ndarray]  # features (rows, 2) and labels (rows,), both float64


class DataError(Exception):
    """The data cannot be used. The message says why, in one line."""


def load(source: str) -> Fruit:
    """Return the features and labels of `source`: "generated", "article" or the path of a CSV file."""
    if source == "generated":
        return generate()
    try:
        content = download() if source == "article" else Path(source).read_bytes()
        return parse(content.decode("utf-8-sig"))
    except OSError as error:
        raise DataError(f"cannot read the file: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DataError('the file is not UTF-8 text; save it as "CSV UTF-8"') from error


def is_articles(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether these are the article's rows, however their file was saved."""
    return hashlib.sha256(np.column_stack([x, y]).astype("<f4").tobytes()).hexdigest() == ARTICLE_VALUES_SHA256


def generate() -> Fruit:
    """Draw 1,000 rows like the article's: 588 of class 1 fill a triangle, and 412 of class 0 the rest of the square."""
    random = np.random.RandomState(0)
    points = random.rand(10_000, 2)
    in_triangle = points[:, 1] < 0.6 * points[:, 0] - 0.2
    chosen = random.permutation(np.r_[np.flatnonzero(in_triangle)[:588], np.flatnonzero(~in_triangle)[:412]])
    return points[chosen], in_triangle[chosen].astype(np.float64)


def download() -> bytes:
    """Fetch the article's file and check its hash."""
    try:
        with urllib.request.urlopen(ARTICLE_URL, timeout=30) as response:
            content = response.read(MAX_DOWNLOAD_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise DataError(f"cannot download {ARTICLE_URL}: {error!r}; leave out --data to work offline") from error
    digest = hashlib.sha256(content).hexdigest()
    if digest != ARTICLE_SHA256:
        raise DataError(f"the download is not the article's file: its SHA-256 is {digest}, not {ARTICLE_SHA256}")
    return content


def parse(text: str) -> Fruit:
    """Return the features and labels in CSV text, or name the first cell that is wrong."""
    cells = _read_cells(text)
    if len(cells) < MIN_ROWS * len(COLUMNS):
        raise DataError(f"too few rows: found {len(cells) // len(COLUMNS)}, need at least {MIN_ROWS}")

    def refuse(wrong: pd.Series, cause: str) -> None:
        if wrong.any():
            line, column = wrong.idxmax()
            raise DataError(f"line {line}: {column} is {cells[line, column]!r}, {cause}")

    refuse(cells == "", "a blank cell; fill it in or delete the row")
    with_points = cells.str.replace(",", ".")
    refuse(~with_points.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"), "not a finite number")

    # 0,25 can only be a decimal comma. 1,250 is one only if other cells show that the file uses them.
    like_thousands = cells.str.fullmatch(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
    thousands_mark = "." if (cells.str.contains(",") & ~like_thousands).any() else ","
    ambiguous = like_thousands & cells.str.contains(thousands_mark, regex=False)
    refuse(ambiguous, "which could be decimals or thousands; use decimal points throughout, and no thousands marks")

    numbers = with_points.map(float)
    is_label = numbers.index.get_level_values(1) == "target"
    refuse(~numbers.isin([0, 1]) & is_label, "but a label must be 0 or 1")
    refuse(numbers.abs() > MAX_FEATURE, f"beyond +-{MAX_FEATURE}; scale the features to about 0 to 1")
    table = numbers.to_numpy().reshape(-1, len(COLUMNS))
    return table[:, :2], table[:, 2]


def _read_cells(text: str) -> pd.Series:
    """Return the text of the cells that we need, row by row, indexed by (line number, column name)."""
    if not text.strip():
        raise DataError("the file is empty")
    if "\0" in text:
        raise DataError('the file is not UTF-8 text; save it as "CSV UTF-8"')
    lines = io.StringIO(text, newline=None).readlines()
    start, separator = _find_header(lines)
    try:
        table = pd.read_csv(
            io.StringIO("\n" * start + "".join(lines[start:])),  # blanked titles still count in pandas's line numbers
            skiprows=start,
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        detail = str(error).split("error: ")[-1].strip()
        raise DataError(f"{detail}; look for a stray quote or {separator!r}") from error

    heights = 1 + table.sum(axis=1).str.count("\n")  # a quoted cell may span several lines
    table.index = start + 1 + heights.cumsum() - heights
    table = table.map(str.strip)
    names = [_column_name(cell) for cell in table.iloc[0]]
    for name in COLUMNS:
        if names.count(name) != 1:
            cause = "no column" if name not in names else "more than one column"
            raise DataError(f"line {start + 1}: {cause} named {name!r}; the header needs {', '.join(COLUMNS)}")
    rows = table.iloc[1:].set_axis(names, axis=1)
    return rows.loc[(rows != "").any(axis=1), COLUMNS].stack()


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Return the index of the first line that names the most of our columns, and the separator that it uses."""
    best, most = (0, ","), 0
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            named = len({_column_name(cell) for cell in line.split(separator)}.intersection(COLUMNS))
            if named == len(COLUMNS):
                return index, separator
            if named > most:
                best, most = (index, separator), named
    if most == 0:
        raise DataError(f"no header; one line must name the columns {', '.join(COLUMNS)}, with commas between them")
    return best


def _column_name(cell: str) -> str:
    return cell.strip().strip('"').strip().lower()
