"""The run's debug log: all that is logged under the name `mdtest`, masked."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import BinaryIO

from mdtest.files import append, create

_logger = logging.getLogger("mdtest")


class _Handler(logging.Handler):
    def __init__(self, file: BinaryIO, mask: Callable[[str], str]) -> None:
        super().__init__()
        self._file, self.mask = file, mask
        self.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        # Runs of one process share the logger, so a record may hold another run's secret.
        masks = (each.mask for each in _logger.handlers if isinstance(each, _Handler))
        line = reduce(lambda text, mask: mask(text), masks, self.format(record))
        with suppress(OSError):  # the journal reports a full disk
            append(self._file, line.encode() + b"\n")


@contextmanager
def debug_log(path: Path, mask: Callable[[str], str]) -> Iterator[None]:
    if not _logger.isEnabledFor(logging.DEBUG):
        # The program has not asked for these records, so its own handlers must not get them.
        _logger.setLevel(logging.DEBUG)
        _logger.propagate = False
    with create(path) as file:
        _logger.addHandler(handler := _Handler(file, mask))
        try:
            yield
        finally:
            _logger.removeHandler(handler)
            if not _logger.handlers and not _logger.propagate:
                _logger.setLevel(logging.NOTSET)
                _logger.propagate = True
