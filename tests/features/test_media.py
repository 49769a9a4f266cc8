import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mmfusion.features import Clip, LogMel, media, resample
from keras_mmfusion.features.media import contents, read_pictures, read_sound
from tests.features.media import chirps, pictures, write

pytestmark = pytest.mark.one_backend


def shown(path, rate=10, width=None, **span):
    return np.array([x for x, ticks in read_pictures(Clip(path, **span), rate, "rgb24", width) for _ in range(ticks)])


@pytest.mark.parametrize(
    ("name", "rate", "channels", "codec"),
    [("a.wav", 44_100, 1, "pcm_f32le"), ("a.wav", 16_000, 2, "pcm_s16le"), ("a.flac", 48_000, 2, "flac")],
)
def test_sample_rate_channels_and_format_do_not_show(tmp_path, name, rate, channels, codec):
    plain = LogMel()(write(tmp_path / "plain.wav", chirps()))
    other = LogMel()(write(tmp_path / name, [chirps(rate=rate)] * channels, rate=rate, codec=codec))
    assert plain.shape == other.shape == (100, 40)
    assert np.abs(plain - other).mean() < 0.02 < 1 < plain.std()


def test_log_mel_puts_a_tone_in_its_band(tmp_path):
    path = write(tmp_path / "a.wav", np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000, dtype="float32"))
    mel = 2595 * np.log10(1 + np.array([20, 1000, 7000]) / 700)
    assert LogMel()(path)[50].argmax() == np.abs(np.linspace(mel[0], mel[2], 42)[1:-1] - mel[1]).argmin()
    np.testing.assert_allclose(LogMel(rate=20)(path), LogMel()(path).reshape(20, 5, 40).mean(axis=1), atol=1e-4)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_pictures_are_turned_as_a_player_turns_them(tmp_path, degrees, mirrored):
    upright = np.array(pictures(2))
    stored = np.rot90(upright[:, :, ::-1] if mirrored else upright, -degrees // 90, axes=(1, 2))
    path = write(tmp_path / "a.mov", frames=stored, degrees=degrees, hflip=mirrored)
    np.testing.assert_array_equal(shown(path), upright)
    assert shown(path, width=16).shape == (2, 12, 16, 3)


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_a_variable_frame_rate_gives_the_plain_files_frames(tmp_path, name):
    frames, held = np.array(pictures(4)), [1, 3, 1, 2]
    plain = write(tmp_path / f"plain_{name}", frames=np.repeat(frames, held, axis=0))
    varying = write(tmp_path / name, frames=frames, times=np.cumsum([0, *held]) / 10)
    for rate in (4, 10, 30):
        np.testing.assert_array_equal(shown(varying, rate), shown(plain, rate))
        np.testing.assert_array_equal(shown(plain, rate), resample(shown(plain), np.arange(7) / 10, rate))


@given(st.lists(st.integers(1, 20), min_size=2, max_size=20), st.sampled_from([1, 4, 10, 25]))
def test_each_tick_gets_the_frame_that_is_on_screen(gaps, rate):
    times = np.cumsum(gaps) / 100
    rows = resample(np.arange(len(times)), times, rate)
    ticks = times[0] + np.arange(len(rows)) / rate
    np.testing.assert_array_equal(rows, np.searchsorted(times, ticks + 1e-6) - 1)
    assert ticks[-1] + 1 / rate > times[-1]


def test_a_part_of_a_file(tmp_path):
    sound, frames = chirps(3), pictures(30)
    path = write(tmp_path / "a.mov", sound, frames)
    np.testing.assert_array_equal(read_sound(Clip(path, 1.25, 2)), sound[20_000:32_000])
    np.testing.assert_array_equal(shown(path, start=1.25, end=1.55), frames[12:15])
    with pytest.raises(ValueError, match=r"a.mov\[2:5\]' runs past the end"):
        read_sound(Clip(path, 2, 5))


def test_no_track_and_silence_are_missing(tmp_path):
    assert LogMel()(write(tmp_path / "mute.mov", frames=pictures())) is None
    assert LogMel()(write(tmp_path / "zeros.wav", 0 * chirps())) is None
    assert len(shown(tmp_path / "zeros.wav")) == 0


def test_a_songs_cover_is_no_video(tmp_path):
    with av.open(str(tmp_path / "a.flac"), "w") as file:
        audio, cover = file.add_stream("flac", rate=16_000, layout="mono"), file.add_stream("png")
        cover.width, cover.height, cover.pix_fmt, cover.disposition = (
            32,
            24,
            "rgb24",
            av.stream.Disposition.attached_pic,
        )
        file.mux(cover.encode(av.VideoFrame.from_ndarray(pictures()[0], "rgb24")))
        frame = av.AudioFrame.from_ndarray(chirps()[None], "fltp", "mono")
        frame.sample_rate = 16_000
        file.mux(audio.encode(frame) + audio.encode())
    assert contents(Clip(tmp_path / "a.flac")) == {"sound"}


def test_a_tag_that_is_not_utf8_does_not_matter(tmp_path):
    path = write(tmp_path / "a.wav", chirps())
    plain, content = read_sound(Clip(path)), path.read_bytes()
    assert content.count(b"Lavf") == 1  # the tag that names the encoder
    path.write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
    np.testing.assert_array_equal(read_sound(Clip(path)), plain)


@pytest.mark.parametrize("content", [b"", b"not a film" * 99])
def test_an_unreadable_file_is_named(tmp_path, content):
    (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.mp4' cannot be read"):
        LogMel()(tmp_path / "bad.mp4")


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_half_a_file_is_refused(tmp_path, name):
    path = write(tmp_path / name, frames=pictures(30), options={"movflags": "faststart"} if "mov" in name else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"{name}' (is cut short|cannot be read)"):
        shown(path)


def test_only_the_named_file_is_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.wav", chirps())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.wav\n")
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.wav\n#EXT-X-ENDLIST\n")
    for name in ("list.mp4", "list.m3u8"):
        with pytest.raises(ValueError, match="cannot be read"):
            LogMel()(name)
    with pytest.raises(FileNotFoundError, match="no file"):
        LogMel()("concat:other.wav|other.wav")


def test_a_long_clip_is_refused_but_its_parts_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(media, "MAX_SECONDS", 2)
    path = write(tmp_path / "a.wav", chirps(3))
    with pytest.raises(ValueError, match="more than 2 s"):
        contents(Clip(path))
    assert len(LogMel()(Clip(path, 1, 3))) == 200


def encoded(path, codec, parts, rate=48_000, channels=1, seconds=0):
    """Sound from (start, samples) pairs, with no packets between them, and so many `seconds` of picture."""
    with av.open(str(path), "w") as file:
        audio = file.add_stream(codec, rate=rate, layout=(layout := ["mono", "stereo"][channels - 1]))
        if seconds:
            video = file.add_stream("libvpx", rate=2, width=32, height=24)
        whole = np.zeros((channels, max(round(start * rate) + len(x) for start, x in parts)), "float32")
        for start, samples in parts:
            whole[:, round(start * rate) :][:, : len(samples)] = samples
        frame = av.AudioFrame.from_ndarray(whole, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        for packet in audio.encode(frame) + audio.encode():
            if any(-0.05 <= packet.pts * packet.time_base - start < len(x) / rate for start, x in parts):
                file.mux(packet)
        if seconds:
            for picture in pictures(2 * seconds):
                file.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            file.mux(video.encode())
    return path


def tone(pitch, seconds, rate=48_000):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(seconds * rate) / rate)


def pitches(sound):
    """The pitch in the middle of each second, or 0 where it is silent."""
    middles = [sound[at + 4000 : at + 12_000] for at in range(0, len(sound) - 8000, 16_000)]
    return [2 * int(np.abs(np.fft.rfft(x)).argmax()) if x.std() > 0.01 else 0 for x in middles]


@pytest.mark.parametrize(
    ("starts", "heard"),
    [((0, 8), [400, 400, 0, 0, 0, 0, 0, 0, 800, 800]), ((3, 6), [0, 0, 0, 400, 400, 0, 800, 800, 0, 0])],
)
def test_sound_with_gaps_stays_in_step_with_the_picture(tmp_path, starts, heard):
    path = encoded(tmp_path / "a.webm", "libopus", [(starts[0], tone(400, 2)), (starts[1], tone(800, 2))], seconds=10)
    sound = read_sound(Clip(path))
    assert len(sound) / 16_000 == pytest.approx(10, abs=0.05)
    assert pitches(sound) == heard
    for start, end in ((1, 5), (4, 9), (5, 10)):
        assert pitches(read_sound(Clip(path, start, end))) == heard[start:end]


def test_a_picture_that_starts_late_stays_in_step_with_the_sound(tmp_path):
    frames = pictures(2)
    path = write(tmp_path / "a.mkv", chirps(2), frames, times=[1, 1.5, 2])
    np.testing.assert_array_equal(shown(path, rate=2), [frames[0]] * 3 + [frames[1]])


@pytest.mark.parametrize(
    "tail", [bytes(5000), b"TAG" + bytes(125), b"APETAGEX" + b"a title " * 200], ids=["zeros", "ID3", "APE"]
)
def test_what_follows_an_mp3_is_passed_over(tmp_path, tail):
    path = encoded(tmp_path / "a.mp3", "libmp3lame", [(0, tone(400, 2))])
    plain = read_sound(Clip(path))
    path.write_bytes(path.read_bytes() + tail)
    sound = read_sound(Clip(path))
    assert len(sound) == pytest.approx(len(plain), abs=800)
    np.testing.assert_allclose(sound[:31_000], plain[:31_000], atol=1e-6)


@pytest.mark.parametrize(("rate", "channels"), [(48_000, 1), (48_000, 2), (22_050, 2)])
def test_joined_mp3s_play_one_after_the_other(tmp_path, rate, channels):
    first = encoded(tmp_path / "a.mp3", "libmp3lame", [(0, tone(400, 2))])
    second = encoded(tmp_path / "b.mp3", "libmp3lame", [(0, tone(800, 3, rate))], rate, channels)
    (joined := tmp_path / "joined.mp3").write_bytes(first.read_bytes() + second.read_bytes())
    sound = read_sound(Clip(joined))
    assert pitches(sound) == [400, 400, 800, 800, 800]
    assert len(sound) / 16_000 == pytest.approx(5, abs=0.2)
    assert sound[8000:24_000].std() == pytest.approx(sound[48_000:64_000].std(), rel=0.05)
    assert pitches(read_sound(Clip(joined, 1, 4))) == [400, 800, 800]
