"""Parse other tools' flags, and report mistakes in the same way as our commands do."""

import argparse
from typing import NoReturn

from manystream.runtime.errors import OptionError


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `OptionError` instead of ending the process."""

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}; see {self.prog} --help")
