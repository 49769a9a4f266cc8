import collections
import pickle

import numpy as np
import pytest

from keras_mmfusion.data.readers.pickles import pickled_text, read_pickle
from tests.data.layouts import dump

pytestmark = pytest.mark.one_backend
CONTENT = {
    "floats": np.arange(24.0).reshape(2, 3, 4),
    "fortran": np.asfortranarray(np.arange(6, dtype="float32").reshape(2, 3)),
    "transposed": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "big_endian": np.arange(3, dtype=">f8"),
    "empty": np.zeros((0, 3)),
    "text": np.array(["é", "bc"]),
    "bytes": np.array([b"a", b"\xff"]),
    "objects": np.array([np.ones(2), "x", None], object),
    "scalars": [np.float32(1.5), np.int64(3), np.bool_(True), np.str_("é"), np.str_(""), b"raw", b""],
    "containers": [collections.OrderedDict(a=1), collections.defaultdict(list, b=[2]), {1, 2}, (3,)],
}


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_containers_come_back(protocol, tmp_path):
    found = read_pickle(dump(tmp_path / "a.pkl", CONTENT, protocol))
    np.testing.assert_equal(found.pop("objects").tolist(), CONTENT["objects"].tolist())
    np.testing.assert_equal(found, {key: value for key, value in CONTENT.items() if key != "objects"})


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_python_2_strings_and_both_numpy_module_names(module, tmp_path):
    data = np.array([1.5, -2.0], "<f8").tobytes()
    array = b"c%s.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1K\2\x85" % module
    array += (
        b"cnumpy\ndtype\nU\2f8K\0K\1\x87R(K\3U\1<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89U\x10" + data + b"tb"
    )
    (tmp_path / "a.pkl").write_bytes(b"\x80\2}U\5caf\xc3\xa9" + array + b"s.")
    ((key, value),) = read_pickle(tmp_path / "a.pkl").items()
    assert (pickled_text(key), value.tolist()) == ("café", [1.5, -2.0])


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_nothing_else_is_called(tmp_path):
    marker = tmp_path / "made"
    call = Call(open, (str(marker), "w"))
    for content in (call, {"train": np.array([call], object)}, Call(np.save, (str(marker), 1))):
        with pytest.raises(ValueError, match=r"a\.pkl.*refused because it could run code"):
            read_pickle(dump(tmp_path / "a.pkl", content))
    assert [path.name for path in tmp_path.iterdir()] == ["a.pkl"]


@pytest.mark.parametrize(
    "content", [Call(np.ndarray, ((1,), "O")), np.zeros(1, [("a", "O")]), Call(bytearray, (10**12,))]
)
def test_arrays_are_built_only_from_their_own_data(content, tmp_path):
    with pytest.raises(ValueError, match="not a whole pickle of NumPy arrays"):
        read_pickle(dump(tmp_path / "a.pkl", content))


def test_every_truncation_is_an_error(tmp_path):
    whole = pickle.dumps(CONTENT, 2)
    for size in range(0, len(whole), 37):
        (tmp_path / "a.pkl").write_bytes(whole[:size])
        with pytest.raises(ValueError, match="not a whole pickle"):
            read_pickle(tmp_path / "a.pkl")
