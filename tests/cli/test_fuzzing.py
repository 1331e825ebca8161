import subprocess
import sys

import fuzzing
import pytest


@pytest.mark.parametrize("reader", fuzzing.READERS)
def test_damaged_input_gets_a_result_or_an_error(reader):
    count = 1000 if reader in ("onnx", "operators") else 100
    ended = subprocess.run([sys.executable, fuzzing.__file__, reader, "0", str(count)], capture_output=True)
    assert ended.returncode == 0, ended.stderr[-3000:].decode(errors="replace")
