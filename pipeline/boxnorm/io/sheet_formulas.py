"""The formulas of an .xlsx sheet that have no result, since no spreadsheet has opened the file."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")


def uncalculated(book: zipfile.ZipFile, sheet: str) -> list[str]:
    """Their references, such as AB12.

    Most programs store no result for a formula. XlsxWriter, and so pandas, stores 0 for each and
    marks the workbook as still to be calculated.
    """
    if "xl/workbook.xml" not in book.namelist():
        return []
    workbook = ElementTree.fromstring(book.read("xl/workbook.xml"))
    path = sheet_path(book, workbook, sheet)
    with book.open(path) as xml:
        if not has_formulas(xml):
            return []
    with book.open(path) as xml:
        results = list(formula_results(xml))
    is_pending = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    are_placeholders = is_pending and all(result in (None, "0") for _, result in results)
    return [cell for cell, result in results if result is None or are_placeholders]


def sheet_path(book: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    entry = next(entry for entry in workbook.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
    return "xl/" + target.lstrip("/").removeprefix("xl/")


def has_formulas(xml: IO[bytes]) -> bool:
    """Much quicker than parsing, and most sheets of data have none."""
    text = b""
    while more := xml.read(1 << 22):
        if FORMULA_TAG.search(text := text[-40:] + more):
            return True
    return False


def formula_results(xml: IO[bytes]) -> Iterator[tuple[str, str | None]]:
    """Each formula's reference, and its stored result or None. Empty text is a result."""
    for _, element in ElementTree.iterparse(xml):
        if element.tag.endswith("}row"):
            for cell in element.iterfind("{*}c/{*}f/.."):
                empty = "" if cell.get("t") in ("str", "inlineStr") else None
                yield cell.get("r", ""), cell.findtext("{*}v") or empty
            element.clear()
