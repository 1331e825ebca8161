"""Makes reference models and prints their paths: python -m bench.models [NAME]..."""

import argparse
import contextlib
import sys

from . import get
from .catalog import MAKERS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(MAKERS)}")
    names = parser.parse_args().names or list(MAKERS)
    if unknown := [name for name in names if name not in MAKERS]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(MAKERS)}")
    for name in names:
        with contextlib.redirect_stdout(sys.stderr):  # The exporters print their progress.
            model = get(name)
        print(model.path, flush=True)


if __name__ == "__main__":
    main()
