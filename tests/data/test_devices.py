"""Devices' exports and binary formats. The binary ones are written by each format's own library."""

import numpy as np
import pandas as pd
import pytest

import keras_mmfusion as mmf
from tests.data.layouts import joined, load, same, samples
from tests.data.test_reading import ROWS, SENSORS, clips, log, one_log, save
from tests.helpers import normal

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
NEW = {"labelled": False, "window": 2}


def lengths(data):
    return {name: set(map(len, samples(data, name))) for name in data.spec.streams}


def e4(person):
    files = {
        "TEMP.csv": "1600000000.000000\n4.000000\n" + "".join(f"{31 + n / 100}\n" for n in range(32)),
        "ACC.csv": ", ".join(["1600000000.000000"] * 3) + "\n32.000000, 32.000000, 32.000000\n" + "1,-2,63\n" * 256,
        "IBI.csv": "1600000000.000000, IBI\n" + "".join(f"{n + 0.5},0.9\n" for n in range(8)),
        "tags.csv": "1600000003.12\n",
        "info.txt": "The first row is the initial time of the session.",
    }
    return {f"{person}/{name}": text for name, text in files.items()}


def test_empatica_e4(tmp_path):
    table = "subject,start,end,label\n" + "".join(f"S{n},1600000002,1600000006,{n % 2}\n" for n in range(3))
    save(tmp_path, {**e4("S0"), **e4("S1"), **e4("S2"), "labels.csv": table})
    data, _ = load(tmp_path, window=2)
    assert (lengths(data), len(joined(data, "ids"))) == ({"acc": {64}, "ibi": {2}, "temp": {8}}, 6)
    assert samples(data, "temp")[0][0] == pytest.approx(31.08)
    assert lengths(load(tmp_path / "S0", format="empatica_e4", **NEW)[0]) == lengths(data)
    assert samples(load(tmp_path / "S0" / "TEMP.csv", **NEW)[0], "temp")[0][0] == 31
    (tmp_path / "S0" / "TEMP.csv").rename(tmp_path / "S0" / "skin.out")
    assert lengths(load(tmp_path / "S0" / "skin.out", format="empatica_e4", **NEW)[0]) == {"signal": {8}}
    with pytest.raises(ValueError, match="no recording in the format 'edf'"):
        load(tmp_path, format="edf")


def test_sensor_logger(tmp_path):
    sensor = {"time": 1_700_000_000 * 10**9 + ROWS * 10**8, "seconds_elapsed": ROWS / 10 + 0.04}
    sensor |= {axis: normal(240, seed=seed) for seed, axis in enumerate("zyx")}
    files = {"Accelerometer.csv": sensor, "Gyroscope.csv": sensor, "Annotation.csv": "", "Metadata.csv": "version\n3\n"}
    data, _ = load(save(tmp_path, files), **NEW)
    assert (lengths(data), data.spec.feature_names["gyroscope"]) == (
        {"accelerometer": {20}, "gyroscope": {20}},
        tuple("zyx"),
    )
    marks = {"time": sensor["time"][[40, 100]], "seconds_elapsed": [4, 10], "text": ["sit", "walk"]}
    assert (
        joined(load(save(tmp_path, {"Annotation.csv": marks}), window=2, split="test")[0], "labels")
        == [0] * 3 + [1] * 7
    )


def test_metamotion(tmp_path):
    frame = {
        "epoch (ms)": 1547473786000 + 100 * ROWS,
        "time (01:00)": pd.date_range("2019-01-14 14:49:46", periods=240, freq="100ms"),
    }
    frame |= {"elapsed (s)": ROWS / 10} | {f"{axis}-axis (g)": normal(240, seed=n) for n, axis in enumerate("xyz")}
    name = "A_MetaWear_2019-01-14T14.22.49.165_C42732BE255C_{}_10.000Hz_1.4.4.csv"
    data, _ = load(save(tmp_path, {name.format(sensor): frame for sensor in ("Accelerometer", "Gyroscope")}), **NEW)
    assert (data.spec.streams, len(data.test)) == ({"accelerometer": 3, "gyroscope": 3}, 12)
    assert one_log(tmp_path, frame, **NEW)[0].spec.streams == {"signal": 3}


def test_shimmer(tmp_path):
    names = ["Timestamp_Unix", "Accel_LN_X", "Accel_LN_Y", "Gyro_X", "Battery"]
    rows = [[f"Shimmer_40AC_{name}_CAL" for name in names], ["ms", "m/(s^2)", "m/(s^2)", "deg/s", "mV"]]
    rows += [[f"{1.595e12 + 100 * n:.13E}", *map(str, x), "3900.5"] for n, x in enumerate(normal(40, 3))]
    data, _ = one_log(tmp_path, '"sep=\t"\n' + "".join("\t".join(row) + "\t\r\n" for row in rows), **NEW)
    assert data.spec.feature_names == {"accel_ln": ("Accel_LN_X_CAL", "Accel_LN_Y_CAL"), "gyro": ("Gyro_X_CAL",)}
    same(samples(data, "gyro"), np.split(normal(40, 3)[:, 2:], 2))


def test_opensmiles_wrapper_and_arff_with_comments(tmp_path):
    wrapper = "file,start,end,F0\nc.wav,0 days,0 days 00:00:01,1.5\nc.wav,0 days 00:00:01,0 days 00:00:02,2.5\n"
    wrapper += "c.wav,0 days 00:00:01,0 days 00:00:02.500000,0.5\n"
    arff = "% Title\n%\n@RELATION r\n@ATTRIBUTE 'left hand' REAL\n@DATA\n% first\n1.5\n2.5\n0.5\n"
    data, _ = load(
        save(tmp_path, {"a/c.csv": wrapper, "b/c.arff": arff, "labels.csv": "id,label\nc,0.5"}), split="test"
    )
    assert data.spec.feature_names == {"a": ("F0",), "b": ("left hand",)}
    same(samples(data, "a") + samples(data, "b"), [[[1.5], [2.5], [0.5]]] * 2)


def test_parquet(tmp_path):
    import polars as pl

    expected, _ = one_log(tmp_path, log(), window=1)
    stamps = pl.Series(ROWS * 100).cast(pl.Datetime("ms"))
    pl.DataFrame(log().to_dict("list")).with_columns(time=stamps).write_parquet(tmp_path / "log.parquet")
    data, _ = load(tmp_path / "log.parquet", window=1)
    assert (data.spec.feature_names, data.fingerprint()) == (SENSORS, expected.fingerprint())


def test_a_label_table_in_a_workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    expected, _ = load(clips(tmp_path, subject=np.arange(24) // 4))
    book, table = openpyxl.Workbook(), pd.read_csv(tmp_path / "labels.csv")
    for row in [["Study 7"], [], list(table), *table.to_numpy().tolist()]:
        book.active.append([None, *row])
    book.save(tmp_path / "labels.xlsx")
    (tmp_path / "labels.csv").unlink()
    assert load(tmp_path)[0].fingerprint() == expected.fingerprint()


def test_edf_with_its_annotations(tmp_path):
    edfio = pytest.importorskip("edfio")
    rates = {"EEG Fpz-Cz": 20, "EEG Pz-Oz": 20, "Resp": 5}
    signals = [edfio.EdfSignal(normal(10 * rate).astype(float), rate, label=name) for name, rate in rates.items()]
    marks = [
        edfio.EdfAnnotation(0, 4, "wake"),
        edfio.EdfAnnotation(4, 6, "sleep"),
        edfio.EdfAnnotation(1, None, "lights"),
    ]
    for night in range(3):
        edfio.Edf(signals, annotations=marks).write(tmp_path / f"night{night}.edf")
    data, _ = load(tmp_path, window=2)
    assert (lengths(data), data.test.labels.tolist()) == ({"eeg": {40}, "resp": {10}}, [1, 1, 0, 0, 0])
    assert samples(data, "resp")[1][:, 0] == pytest.approx(normal(50)[10:20], abs=1e-3)
    (tmp_path / "night0.edf").write_bytes((tmp_path / "night0.edf").read_bytes()[:-150])
    with pytest.raises(ValueError, match=r"night0.edf' is not a whole"):
        load(tmp_path)


def test_wfdb_with_its_rhythms(tmp_path):
    wfdb = pytest.importorskip("wfdb")
    signal, place = normal(200, 3).astype(float), {"write_dir": str(tmp_path)}
    wfdb.wrsamp("100", 20, ["mV", "mV", "mmHg"], ["MLII", "V5", "ABP"], p_signal=signal, fmt=["16"] * 3, **place)
    wfdb.wrann("100", "atr", np.array([0, 30, 120]), ["+", "N", "+"], aux_note=["(N", "", "(AFIB"], **place)
    data, _ = load(tmp_path, window=2, split="test")
    assert (data.spec.class_names, data.test.labels.tolist()) == (("AFIB", "N"), [1, 1, 1, 0, 0])
    assert data.spec.feature_names == {"ecg": ("MLII", "V5"), "abp": ("ABP",)}
    assert samples(data, "ecg")[3] == pytest.approx(signal[120:160, :2], abs=1e-3)


def test_matlab_datasets_and_recordings(tmp_path):
    from scipy.io import savemat

    trials = normal(12, 30, 3)
    variables = {"imu": trials, "emg": trials[..., :2].T, "y": np.arange(12.0) % 2 + 1, "subjects": np.arange(12) // 3}
    savemat(tmp_path / "all.mat", variables)
    data, _ = load(tmp_path / "all.mat", split="test")
    assert (data.spec.class_names, len(set(data.test.groups))) == (("1", "2"), 4)
    same(samples(data, "imu"), trials)
    same(samples(data, "emg"), trials[..., :2])
    savemat(tmp_path / "one.mat", {"emg": normal(4, 240), "acc": normal(240, 3), "fs": 10, "label": ROWS // 120})
    data, _ = load(tmp_path / "one.mat", window=2, split="test")
    assert (data.spec.streams, data.test.labels.tolist()) == ({"emg": 4, "acc": 3}, [0] * 6 + [1] * 6)


def test_uea(tmp_path):
    header = "# About\n@problemName P\n@timeStamps false\n@univariate false\n@classLabel true up down\n@data\n"
    lines = [f"{n},2,?,4:5,6,?,8:{['up', 'down'][n % 2]}\n" for n in range(24)]
    save(tmp_path, {"P_TRAIN.ts": header + "".join(lines[:20]), "P_TEST.ts": header + "".join(lines[20:])})
    assert load(tmp_path)[0].spec.feature_names == {"first": ("dim_0",), "second": ("dim_1",)}
    data, _ = load(tmp_path, columns={"a": ["dim_0"], "b": ["dim_1"]})
    assert (len(data.train), len(data.valid), data.test.labels.tolist()) == (18, 2, [1, 0, 1, 0])
    assert next(data.test.streams["a"].real_steps()).ravel().tolist() == [20, 2, 4]
    with pytest.raises(ValueError, match=r"Line 8 of.*P_TEST.ts' is not a whole sample"):
        mmf.data.load(save(tmp_path, {"P_TEST.ts": header + lines[0] + lines[1][:9]}))
