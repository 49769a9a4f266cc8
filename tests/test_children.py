import io
import pickle
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from keras_mmfusion.children import _Pickler
from tests.helpers import normal

pytestmark = pytest.mark.one_backend
SCRIPT = """
import functools, sys
from keras_mmfusion.children import Child
from tests.test_children import get_stuck
print("The script runs.", flush=True)
with Child() as child:
    child.start(get_stuck)
    print(child.receive(), child.process.pid, flush=True)
    sys.stdin.read()
"""


def get_stuck(send):
    send(hasattr(sys.modules["__main__"], "functools"))
    sum(range(10**15))  # holds the GIL


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, ending a child takes its GIL")
def test_a_child_does_not_import_the_script_and_dies_with_it_even_if_stuck(tmp_path, request):
    (tmp_path / "script.py").write_text(f"import sys; sys.path.append({str(request.config.rootpath)!r}){SCRIPT}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as parent:
        assert parent.stdout.readline() == "The script runs.\n"
        imported, pid = parent.stdout.readline().split()
        child = psutil.Process(int(pid))
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if child.status() == psutil.STATUS_ZOMBIE:
                break
            psutil.wait_procs([child], 0.1)
        else:
            child.kill()
            pytest.fail("The child outlived its parent.")
    assert imported == "False"


def test_a_mapped_array_goes_to_a_process_by_name(tmp_path):
    np.save(tmp_path / "big.npy", normal(5000, 4))
    view = np.asarray(np.load(tmp_path / "big.npy", mmap_mode="r"))[7:, 1:]
    _Pickler(sent := io.BytesIO()).dump(view)
    assert sent.tell() < 1000
    np.testing.assert_array_equal(pickle.loads(sent.getvalue()), view)
