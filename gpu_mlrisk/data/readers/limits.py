"""Limits on the size of an input, which are checked before the memory is allocated."""

from dataclasses import dataclass


class SizeLimitError(ValueError):
    """An input exceeds a `SizeLimit`."""


@dataclass(frozen=True)
class SizeLimit:
    """An upper bound on a size, both absolute and relative to the size of the input.

    Attributes
    ----------
    unit : str
        The unit of the size, for the error message.
    maximum : int
        The largest valid size.
    max_ratio : int
        The largest valid ratio of the size to the input's size.
    ratio_threshold : int
        The size up to which `max_ratio` does not apply.
    """

    unit: str
    maximum: int
    max_ratio: int
    ratio_threshold: int

    def check_size(
        self, size: int, input_size: int, input_unit: str, subject: str, remedy: str
    ) -> None:
        """Raise `SizeLimitError` if `size` is too large. `subject` starts the message."""
        if size > self.maximum:
            limit = f"{self.maximum:,} {self.unit}"
        elif size > max(self.ratio_threshold, self.max_ratio * input_size):
            limit = (
                f"{self.max_ratio} times its {input_size:,} {input_unit}, which applies above "
                f"{self.ratio_threshold:,} {self.unit}"
            )
        else:
            return
        raise SizeLimitError(
            f"{subject} has at least {size:,} {self.unit}. The limit is {limit}. {remedy}"
        )


DECOMPRESSED_SIZE = SizeLimit("bytes", 4 * 10**9, 200, 32 * 10**6)
TABLE_CELLS = SizeLimit("cells", 500 * 10**6, 100, 20 * 10**6)
SHEET_CELLS = SizeLimit("cells", 50 * 10**6, 100, 2 * 10**6)
MAX_TEXT_COLUMNS = 500_000


def check_decompressed_size(size: int, compressed_size: int) -> None:
    """Apply `DECOMPRESSED_SIZE` to two sizes in bytes."""
    DECOMPRESSED_SIZE.check_size(
        size,
        compressed_size,
        "compressed bytes",
        "The decompressed file",
        "If the file is valid, save it as uncompressed CSV.",
    )


def check_table_size(row_count: int, column_count: int, input_size: int, input_unit: str) -> None:
    """Apply `TABLE_CELLS` to a table that is built from `input_size` values or bytes."""
    TABLE_CELLS.check_size(
        row_count * column_count,
        input_size,
        input_unit,
        f"The table of {row_count:,} rows by {column_count:,} columns",
        "Use fewer dates or assets.",
    )
