"""Every size that leastwise refuses to go past. docs/limits.md lists the same."""

from dataclasses import dataclass

from leastwise.errors import LeastwiseError


@dataclass(frozen=True, slots=True)
class Limit:
    """The most of something, checked before anything is allocated for it."""

    what: str
    most: int
    remedy: str

    def check(self, amount: float, where: str) -> None:
        if amount > self.most:
            raise LeastwiseError(
                f"{where} is past the limit of {self.most:,} {self.what}.\n{self.remedy}"
            )


FORMULA_LENGTH = Limit("characters in a formula", 100_000, 'Write "." for all other columns.')
FORMULA_NESTING = Limit("levels of nesting in a formula", 50, "Compute it as a column first.")
FORMULA_TERMS = Limit("terms in a formula", 50_000, "Cross fewer columns, or to a lower order.")
PARAMETERS = Limit("parameters in a curve", 100, "For a curve in each group, use --by.")
DEGREE = Limit("for a degree", 50, "A spline follows a curve better: spline(x, 20).")
BASIS_SIZE = Limit("columns in one basis", 4_096, "Use a smaller size.")
COLUMNS = Limit("expanded columns", 2_000_000, "Use fewer terms or levels.")
DENSE_COLUMNS = Limit("expanded columns in a direct solve", 10_000, "Use fewer terms or levels.")
LEVELS = Limit("levels in a category", 2_000_000, "Leave the column out, or group its levels.")
SHRUNK_CELLS = Limit(
    "shrunk levels times other coefficients", 50_000_000, "Use fewer terms, or group the levels."
)
RANDOM_EFFECTS = Limit("random effects for each level", 24, "Let fewer terms vary by level.")
CLASSES = Limit("classes", 100, "Group the classes, or model a number with --family gaussian.")
CANDIDATES = Limit("candidates", 10_000, "Search fewer sizes or penalties.")
LAGS = Limit("lags", 100_000, "Cluster by period instead.")
LAG_STEPS = Limit("steps in a lag", 10_000, "Add up the rows to longer periods.")
DIFFERENCES = Limit("differences in one term", 6, "One or two remove any trend.")
AHEAD = Limit("steps in a forecast", 2_000, "Add up the rows to longer periods.")
FOLDS = Limit(
    "folds", 200, "Use fewer. Only least squares on ordinary terms has a --folds loo of any size."
)
FOLD_BYTES = Limit("bytes in the summaries of the folds", 2**33, "Use fewer folds or terms.")
LINE_BYTES = Limit("bytes in a line", 16 * 2**20, "Check the file's line ends and quotes.")
WORKBOOK_BYTES = Limit("bytes in a workbook, unpacked", 2**30, "Save the sheet as CSV.")
SHEET_CELLS = Limit("cells in a sheet", 100_000_000, "Delete stray cells, or save it as CSV.")
TURNS = Limit("turns of a curve to invert", 65_536, "Fit a shorter range, or a smoother basis.")
EFFECTS = Limit("effects in one table", 10_000, "Name one input, or use fewer levels or groups.")
PARTS = Limit("parts in an explanation", 5_000, "Use fewer inputs, or let --lasso choose some.")
EXCEL_FORMULA = Limit(
    "characters in an Excel formula", 8_192, "Write a workbook, which has no such limit."
)
SHEET_ROWS = Limit("rows in a lookup sheet", 1_048_576, "Use --equation python or sql.")
SHEET_COLUMNS = Limit("columns in a lookup sheet", 16_384, "Use --equation python or sql.")
LOOKUP_ROWS = Limit("rows in a lookup table", 500_000, "Write a workbook, or SQL.")
MODEL_BYTES = Limit("bytes in a model file", 2**31, "Check that this is a leastwise model.")
