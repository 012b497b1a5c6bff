"""A file's format, by its first bytes, as a name may mislead and a pipe has none."""

import re

from leastwise.data.compression import unpacked
from leastwise.data.files import File
from leastwise.data.options import ReadOptions
from leastwise.data.raw import RawTable
from leastwise.errors import DataError

_SIGNATURE_BYTES = 2**14

_STATISTICS = {
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    "SPSS": rb"\$FL[23]@",
    "SPSS portable": rb".{40}ASCII SPSS PORT FILE",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_NOT_READ = {
    "Arrow IPC or Feather": rb"ARROW1\x00|FEA1\x00",
    "Avro": rb"Obj\x01",
    "ORC": rb"ORC[\x00-\x08\x0a\x11].{0,40}[\x00-\x08]",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "HDF5": rb"\x89HDF",
    "NetCDF": rb"CDF[\x01\x02\x05]",
    "R data": rb"RD[XA][23]\n|X\n\x00\x00\x00[\x02\x03]",
    "NumPy": rb"\x93NUMPY",
    "Python pickle": rb"\x80[\x02-\x05]",
    "SQLite": rb"SQLite format 3\x00",
    "DuckDB": rb".{8}DUCK.\x00\x00",
    "Access": rb"\x00\x01\x00\x00Standard (Jet|ACE) DB",
    "tar": rb".{257}ustar(\x00|  \x00)",
    "7-Zip": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "LZ4": rb"\x04\x22\x4d\x18",
    "PDF": rb"%PDF-\d",
}
# With --skip, the user has said where in such a text the table lies.
_TEXT_NOT_READ = {"ARFF": rb"(?i)(\xef\xbb\xbf)?(\s|%[^\n]*+)*+@relation\s"}
_READ = {
    "Parquet": rb"PAR1[\x00-\x08\x15]",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    **_STATISTICS,
}


def open_file(file: File, options: ReadOptions) -> RawTable:
    """The table in a file. Each reader is imported only if it is needed."""
    file, compression = unpacked(file)
    start = file.read(0, _SIGNATURE_BYTES)
    signatures = _READ | _NOT_READ | (_TEXT_NOT_READ if options.skip is None else {})
    kind = next((k for k, magic in signatures.items() if re.match(magic, start, re.DOTALL)), None)
    table: RawTable
    if kind is None:
        from leastwise.data.readers.delimited import Delimited

        table = Delimited(file, options)
    elif kind == "Parquet":
        from leastwise.data.readers.parquet import Parquet

        table = Parquet(file, options)
    elif kind == "workbook":
        from leastwise.data.readers.excel import Sheet

        table = Sheet(file, options)
    elif kind in _STATISTICS:
        from leastwise.data.readers.readstat import StatisticsFile

        table = StatisticsFile(file, kind, options)
    else:
        raise DataError(
            f"{file.name} is in the {kind} format, which is not read.\n"
            "Save its table as CSV or Parquet, or load it in Python and pass the frame."
        )
    if compression:
        table.facts = {**table.facts, "compression": compression}
    return table
