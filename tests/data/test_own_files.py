import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.data.layouts import SPLITS, joined, load, same, samples
from tests.helpers import close, normal, randomize, small

pytestmark = pytest.mark.one_backend
LABELS = "id,label,split,person\n01,calm,train,Zoë\n02,glad,train,Zoë\n03,tense,valid,Al\n04,glad,test,Bo\n"
SCORES = "id,split,label\n01,train,1.5\n02,train,-0.25\n03,valid,2\n04,test,1234.5\n"
IMU = "time,x,y\n0,1.5,-2\n0.5,3,4.25\n1,5,1234.5\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            np.save(folder / name, content)
        elif content is not None:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def dataset(folder, changes=(), labels=LABELS):
    files = {f"imu/0{n}.csv": IMU.replace("3,", f"{n},") for n in range(1, 5)}
    files |= {f"emg/0{n}.npy": normal(n + 1, 3) for n in range(1, 5)}
    return write(folder, {"labels.csv": labels, **files, **dict(changes)})


def summary(folder, **options):
    data, _ = load(folder, **options)
    parts = {part: joined(data, part) for part in ("ids", "labels", "groups") if getattr(data.test, part) is not None}
    return data.spec, parts, {name: [x.tolist() for x in samples(data, name)] for name in data.spec.streams}


def test_a_table_and_a_folder_for_each_stream(tmp_path):
    data, said = load(dataset(tmp_path, {"emg/02.npy": None}))
    assert (data.spec.class_names, data.spec.feature_names) == (("calm", "glad", "tense"), {"imu": ("x", "y")})
    assert (joined(data, "ids"), joined(data, "labels")) == (["01", "02", "03", "04"], [0, 1, 2, 1])
    assert samples(data, "imu")[1].tolist() == [[1.5, -2], [2, 4.25], [5, 1234.5]]
    same(samples(data, "emg"), [normal(2, 3), normal(0, 3), normal(4, 3), normal(5, 3)])
    assert "'emg' is missing for 1 of 4 samples" in said


@pytest.mark.parametrize("pattern", ["{id}/{stream}", "{id}_{stream}", "{stream}/{id}_{stream}"])
def test_other_arrangements_give_the_same(pattern, tmp_path):
    clean = dataset(tmp_path / "clean")
    moved = {pattern.format(id=p.stem, stream=p.parent.name) + p.suffix: p.read_bytes() for p in clean.glob("*/*")}
    assert summary(write(tmp_path / "moved", {"labels.csv": LABELS, **moved})) == summary(clean)
    unlabelled = load(write(tmp_path / "new", moved), like=summary(clean)[0], labelled=False)[0]
    assert unlabelled.test.ids.tolist() == ["01", "02", "03", "04"]


def reverse_columns(text):
    return "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines())


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "capital headings": lambda text: text.split("\n")[0].upper() + text[text.index("\n") :],
    "stray spaces": lambda text: text.replace(",", " , ").replace("\n", " \n "),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n  \n"),
    "a title": lambda text: "Study 7, second wave\n\n" + text,
    "a spreadsheet's title": lambda text: "Study 7,,\nExported,2024,\n" + text,
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "a separator at the end": lambda text: text.replace("\n", ",\n"),
    "reversed columns": reverse_columns,
    "pandas' index": lambda text: "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(text.splitlines())),
    "a row of units": lambda text: text.replace("y\n", "y\ns,g,g\n"),
    "a separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
}


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("labels", [LABELS, SCORES], ids=["classes", "scores"])
def test_files_as_people_save_them(labels, change, tmp_path):
    changed = {"labels.csv": SAVED_AS[change](labels), "imu/03.csv": SAVED_AS[change](IMU)}
    assert summary(dataset(tmp_path / "a", changed)) == summary(dataset(tmp_path / "b", labels=labels))


def test_ids_and_people_as_a_spreadsheet_changes_them(tmp_path):
    changed = LABELS.replace("\n0", "\n").replace("2,glad,train,Zoë", "02.wav,glad,Train,zoe\u0308")
    assert summary(dataset(tmp_path / "a", labels=changed)) == summary(dataset(tmp_path / "b"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels.csv": LABELS.replace("tense", "")}, "label of sample '03' is missing.*line 4.*labels.csv"),
        ({"labels.csv": SCORES.replace(",2\n", ",n/a\n")}, "label of sample '03' is missing"),
        ({"labels.csv": SCORES.replace(",2\n", ",about 2\n")}, "'about 2' in line 4, column 'label'"),
        ({"labels.csv": LABELS[: LABELS.index("04")]}, r"stream files for \['04'\], but no label"),
        ({"labels.csv": LABELS + "02,calm,test,Bo\n"}, "id '02' occurs 2 times"),
        ({"labels.csv": LABELS + "Total,4,test,3\n"}, "Sample 'Total', in line 6.*has no file"),
        ({"labels.csv": LABELS[:-9]}, "Line 5 of.*labels.csv.*truncated"),
        ({"labels.csv": LABELS.replace("tense", "Glad")}, "'Glad' and 'glad'.*differ only in spelling"),
        ({"labels.csv": LABELS.replace("tense", '"calm, glad"')}, "one class or several"),
        ({"labels.csv": LABELS.replace("label", "")}, "Column 2 of.*labels.csv' has values but no name"),
        ({"labels.csv": LABELS.replace("label", "mood").replace("person", "note")}, r"Which of \['mood', 'note'\]"),
        ({"labels.csv": LABELS[LABELS.index("01") :]}, "needs a column 'id'"),
        ({"labels.csv": LABELS.encode("cp1252")}, "labels.csv' is not UTF-8"),
        ({"labels.csv": LABELS.replace("valid", "holdout")}, "split of sample 03.*'holdout'"),
        ({"imu/03.csv": "Trial 3\n1,2,3\n4,5,6\n"}, "Line 1 of.*03.csv' is a title, but no header follows"),
        ({"imu/03.npy": normal(2, 2)}, "id '03' occurs 2 times in stream 'imu'"),
        ({"imu/03.csv": ""}, "03.csv' is empty"),
        ({"imu/03.csv": IMU[:-9]}, "Line 4 of.*03.csv.*truncated"),
        ({"imu/03.csv": IMU.replace("y", "z")}, r"'imu' of sample '03' in.*03.csv.*has no \['y'\]"),
        ({"imu/03.csv": "1,2\n3,4\n"}, "03.csv.*only one has column names"),
        ({"imu/03.csv": IMU + "total,9,9\n"}, "'total' in line 5, column 'time'.*03.csv"),
        ({"imu/03.csv": IMU.replace("1234.5", '"1,234"')}, "'1,234' in line 4.*decimals or thousands"),
        ({"imu/03.csv": IMU + IMU[IMU.index("0") :]}, "times start again in line 5"),
        ({"emg/03.npy": normal(4, 2)}, "'emg' of sample '03' in.*03.npy' has 2 features, but.*01.npy' has 3"),
        ({"emg/03.npy": np.array([{}])}, "03.npy' is not a whole .npy file of plain values"),
    ],
)
def test_a_fault_is_named(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(dataset(tmp_path, changes))


@pytest.mark.parametrize(
    ("header", "cells", "task", "names", "first"),
    [
        ("label", ["a|b", "b", "a;c", "c"], "multilabel", ("a", "b", "c"), [1, 1, 0]),
        ("a,b", ["1,1", "0,1", "0,0", "1,0"], "multilabel", ("a", "b"), [1, 1]),
        ("a,b", ["TRUE,TRUE", "no,yes", "FALSE,FALSE", "yes,no"], "multilabel", ("a", "b"), [1, 1]),
        ("valence,arousal", ["0.5,2"] * 4, "regression", ("valence", "arousal"), [0.5, 2]),
        ("mood", ["1", "0", "2", "1"], "classification", None, 1),
        ("age,Class", ["31,b", "40,a", "22,a", "57,b"], "classification", ("a", "b"), 1),
    ],
)
def test_the_task_follows_from_the_table(header, cells, task, names, first, tmp_path):
    table = "\n".join([f"id,{header}", *(f"0{n},{cell}" for n, cell in enumerate(cells, 1))])
    data, _ = load(dataset(tmp_path, labels=table), split="train")
    assert (data.spec.task, data.spec.class_names, data.train.labels[0].tolist()) == (task, names, first)


def test_a_person_stays_in_one_split(tmp_path):
    people = ["ann", "Ann ", "bo", "cy", "di", "BO"] * 3
    table = "\n".join(["id,label,speaker", *(f"c{n},{n % 2},{name}" for n, name in enumerate(people))])
    write(tmp_path, {"labels.csv": table, **{f"a/c{n}.npy": normal(2, 1) for n in range(18)}})
    data, _ = load(tmp_path)
    assert sorted(name for split in SPLITS for name in set(data[split].groups)) == ["ann", "bo", "cy", "di"]
    write(tmp_path, {"splits.csv": "speaker,split\nann,test\nbo,train\ncy,train\ndi,dev"})
    assert set(load(tmp_path, split=tmp_path / "splits.csv")[0].test.groups) == {"ann"}


def one_file(tmp_path, text, **options):
    data, said = load(write(tmp_path, {"s/c.csv": text, "labels.csv": "id,label,split\nc,0.5,test"}), **options)
    return data.spec.feature_names.get("s"), samples(data, "s")[0].tolist(), said


def test_openface(tmp_path):
    rows = ["frame, face_id, timestamp, confidence, success, x_0, X_0, AU01_r", "1, 0, 0.000, 0.98, 1, 1.0, 2.0, 0.5"]
    rows += [
        "1, 1, 0.000, 0.80, 1, 7.0, 7.0, 7.0",
        "2, 0, 0.033, 0.02, 0, 9.0, 9.0, 0.0",
        "3, 0, 0.067, 0.93, 1, 3.0, 4.0, 0.0",
    ]
    names, values, said = one_file(tmp_path, "\n".join(rows))
    assert (names, values) == (("x_0", "X_0", "AU01_r"), [[1, 2, 0.5], [3, 4, 0]])
    assert "1 steps with no reading" in said
    assert "several faces" in said
    assert one_file(tmp_path, "\n".join(rows), columns={"s": ["AU*_r", "X_0"]})[1] == [[0.5, 2], [0, 4]]
    assert one_file(tmp_path, "face,confidence,x_0\n0,0.5,1\n1,0.9,2")[1] == [[2]]
    assert (
        mmf.data.inspect(write(tmp_path, {"clip.csv": "\n".join(rows)}) / "clip.csv")["streams"]["face"]["width"] == 3
    )


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name;frameTime;F0;loud\n'unknown';0.000000;1.5e+00;2\n'unknown';0.010000;3;4\n", ("F0", "loud")),
        ("'unknown';0.000000;1.5e+00;2\n'unknown';0.010000;3;4\n", None),
        ("'unknown';1.5e+00;2\n'unknown';3;4\n", None),
        (
            "file,start,end,F0,loud\nc.wav,0 days 00:00:00,0 days 00:00:00.020000,1.5,2\n"
            "c.wav,0 days 00:00:00.010000,0 days 00:00:00.030000,3,4\n",
            ("F0", "loud"),
        ),
        (
            "@relation openSMILE_features\n\n@attribute name string\n@attribute F0 numeric\n"
            "@attribute loud numeric\n@attribute class numeric\n\n@data\n\n'unknown',1.5,2,?\n'unknown',3,4,?\n",
            ("F0", "loud"),
        ),
        ("1.5e+00 2.0e+00\n3.0e+00 4.0e+00\n", None),
        (",0,1\n0,1.5,2\n1,3,4\n", None),
        ("0,1\n1.5,2\n3,4\n", None),
        ("Frame Time,F0,loud,Remarks\n0,1.5,2,checked\n1,3,4,\n", ("F0", "loud")),
        ("thumb,index\n1.5,2\n3,4\n", ("thumb", "index")),
        ("index,thumb,ring\n0,1.5,2\n1,3,4\n", ("thumb", "ring")),
        ("1,5;2\n3;4\n", None),
    ],
)
def test_opensmile_numpy_and_pandas(text, names, tmp_path):
    assert one_file(tmp_path, text)[:2] == (names, [[1.5, 2], [3, 4]])


def test_opensmile_summaries_that_were_appended(tmp_path):
    with pytest.raises(ValueError, match="times start again"):
        one_file(tmp_path / "a", "name;frameTime;F0\n'unknown';0;1\n'unknown';0;2\n")
    files = {"voice.csv": "name;frameTime;F0\n'b.wav';0;2\n'a.wav';0;1\n", "labels.csv": "id,label\na,0.5\nb,1.5"}
    same(samples(load(write(tmp_path / "b", files), split="test")[0], "voice"), [[[1]], [[2]]])


def test_a_model_meets_other_column_orders_and_fewer_classes(tmp_path):
    data, _ = load(dataset(tmp_path / "clean"), split="train")
    model = randomize(small("mfn", data))
    changes = {f"imu/0{n}.csv": reverse_columns(IMU.replace("3,", f"{n},")) for n in range(1, 5)}
    folder = dataset(tmp_path / "new", {**changes, "some.csv": "id,label\n03,tense\n04,glad"})
    for options in ({}, {"like": model.spec}):
        some, _ = load(folder / "some.csv", split="train", **options)
        close(mmf.predict(model, some.train), mmf.predict(model, data.train)[2:])
        assert some.train.like(model.spec).labels.tolist() == [2, 1]
        assert mmf.evaluate(model, some.train)["accuracy"] == mmf.evaluate(model, data.train.select([2, 3]))["accuracy"]
    with pytest.raises(ValueError, match="Column 0 of stream 'imu' is 'x' for the model, but 'y'"):
        model.spec.check_names(load(folder, split="train")[0].spec)
    with pytest.raises(ValueError, match="'sad' of sample 04 is not one of the classes"):
        mmf.evaluate(model, load(dataset(tmp_path / "sad", labels=LABELS.replace("4,glad", "4,sad")))[0].test)
    unnamed = small("mfn", data.spec.streams, task="classification", num_outputs=3)
    with pytest.raises(ValueError, match="have no names"):
        mmf.evaluate(unnamed, load(folder / "some.csv", split="test")[0].test)


def test_targets_are_matched_by_name(tmp_path):
    table = "id,a,b\n01,1,10\n02,2,20\n03,3,30\n04,4,50\n"
    data, _ = load(dataset(tmp_path / "a", labels=table), split="train")
    other, _ = load(dataset(tmp_path / "b", labels=reverse_columns(table)), split="train")
    model = small("mfn", data)
    assert mmf.evaluate(model, other.train) == mmf.evaluate(model, data.train)


def test_classes_that_are_named_by_numbers_are_not_taken_for_indices(tmp_path):
    options = {"task": "classification", "split": "train"}
    data, _ = load(dataset(tmp_path, labels="id,label\n01,-1\n02,0\n03,1\n04,1\n"), **options)
    some, _ = load(write(tmp_path, {"some.csv": "id,label\n02,0\n03,1"}) / "some.csv", **options)
    assert (data.spec.class_names, some.like(data.spec).train.labels.tolist()) == (("-1", "0", "1"), [1, 2])


def test_data_frames_are_joined_by_name():
    pandas = pytest.importorskip("pandas")
    frames = [pandas.DataFrame(normal(3, 2, seed=row), columns=["x", "y"]) for row in range(4)]
    mixed, other = [frames[0], *(frame[["y", "x"]] for frame in frames[1:])], normal(4, 2, 1)
    data = mmf.data.from_arrays({"a": mixed, "b": other}, np.arange(4.0), split=["train"] * 4)
    same(samples(data, "a"), [frame.to_numpy() for frame in frames])
    model = small("mfn", data)
    close(mmf.predict(model, {"a": mixed[1:], "b": other[1:]}), mmf.predict(model, data.train)[1:])
