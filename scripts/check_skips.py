"""Fails if JUnit reports, as CTest and pytest write them, show a skipped test that needs no GPU."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

GPU_REASONS = ("the cuda target cannot be used", "this machine has a GPU", "PyTorch cannot use the GPU")


def unexcused_skips(report: Path) -> Iterator[str]:
    for case in ElementTree.parse(report).iter("testcase"):
        skip = case.find("skipped")
        if skip is None or skip.get("type") == "pytest.xfail":
            continue
        # CTest has the reason only in what the test printed, with its lines wrapped.
        reason = " ".join((skip.text or case.findtext("system-out") or "").split())
        if not any(excuse in reason for excuse in GPU_REASONS):
            yield f"{case.get('name')}: {reason}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="+")
    if skips := [skip for report in parser.parse_args().reports for skip in unexcused_skips(report)]:
        sys.exit("\n  ".join(["test: only a GPU's tests may be skipped, and these were too:", *skips]))


if __name__ == "__main__":
    main()
