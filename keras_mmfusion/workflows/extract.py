"""From a table of clips, transcripts and labels to a dataset that keeps its extractors."""

import io
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.data import loading, storage
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.options import Options, PathLike, make_options
from keras_mmfusion.data.readers.media_table import Row, read_media_table
from keras_mmfusion.data.source import RawSample, RawStream
from keras_mmfusion.features import ByWord, Clip, Extractor, Frames, Speech, Text, Transcriber, from_config
from keras_mmfusion.features.cache import default_folder
from keras_mmfusion.features.extractor import real_steps
from keras_mmfusion.features.media import contents
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.sources import (
    Sources,
    Transcribe,
    chosen_transcriber,
    missing_transcripts,
    needs_words,
    streams_of,
)
from keras_mmfusion.spec import Spec

_OPTIONS = (
    "task",
    "class_names",
    "seed",
    "label",
    "group",
    "roles",
    "split",
    "labelled",
    "like",
    "sentiment",
    "time_unit",
)
_USUAL = {"text": Text(), "audio": Speech(), "vision": Frames()}
_FAULTS_SHOWN = 10


def extract(
    table: PathLike,
    streams: Mapping[str, Extractor | Mapping[str, Any] | str] | None = None,
    *,
    transcribe: Transcribe | None = None,
    align: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    cache: PathLike | bool = True,
    verbose: bool = True,
    **options: Any,
) -> Dataset:
    """Extracts features for every row of a table. A model that is trained on them can predict from new clips.

    Args:
        table: A .csv file with the columns `file`, `transcript` or both, a label, and optionally `speaker`,
            `split`, `start` and `end`. Paths are relative to it.
        streams: Each stream's name and extractor. The default is those of text=Text(), audio=Speech() and
            vision=Frames() that the data has; or, with `like`, the model's.
        transcribe: What gives a text stream the words of a clip that has no transcript: True, a Whisper model's
            name or folder, or a `Transcriber`; False leaves the stream missing. The default is True, but adds no
            text stream to the usual ones where the table has no transcript at all.
        align: "words" averages sound and video over the time of each word, so that the streams share their steps.
        output: A folder to save the dataset in. It then need not fit in memory.
        overwrite: Whether `output` may replace a saved dataset.
        cache: A folder that keeps every result, so that an interrupted or changed run computes only what is new.
            True is ~/.cache/keras_mmfusion/features, and False is none.
        verbose: Whether to show progress.
        **options: As for `mmf.data.load`: task, class_names, seed, sentiment, label, group, roles, time_unit, split,
            labelled and like.
    """
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ValueError(f"`extract` has no option {unknown}. For the table it takes {list(_OPTIONS)}.")
    chosen = make_options(options)
    if chosen.per_step:
        raise ValueError("Extracted streams have no targets at every step.")
    if align is not None and checks.one_of("align", align, ["words"]) and chosen.like:
        raise ValueError("`like` aligns the streams as the model's were: leave out `align`.")
    if output is not None:
        storage.check_destination(Path(output), overwrite)
    rows, source = read_media_table(Path(table), chosen)
    loading.check_without_streams(source, [row.sample for row in rows], chosen, table)
    extractors = _stated(streams, chosen)
    transcriber = chosen_transcriber(True if transcribe is None else transcribe, extractors)
    if align and extractors:
        extractors = _by_word(extractors, transcriber)
    source.aligned = bool(align) or any(isinstance(extractor, ByWord) for extractor in extractors.values())
    if chosen.aligned and not source.aligned:
        raise ValueError("The model takes aligned streams, but its extractors keep their own rates.")
    wants_words = (
        needs_words(extractors) if extractors else bool(align or transcribe or any(x.sample.text for x in rows))
    )
    kinds = {x.reads for x in (extractors or _USUAL).values()} | ({"text", "sound"} if source.aligned else set())
    sources = _sources(rows, kinds, table, listens=wants_words and transcriber is not None)
    folder = default_folder() if cache is True else Path(cache) if cache else None
    if wants_words:
        heard = missing_transcripts(transcriber, sources["text"], sources["sound"], folder, verbose)
        sources["text"] = [heard.get(number, sentence) for number, sentence in enumerate(sources["text"])]
        if heard:
            shown = ", ".join(f"{text!r} in {rows[number].sample.id!r}" for number, text in list(heard.items())[:3])
            source.notes.say(f"Whisper transcribed {len(heard)} of the clips, and heard {shown}. See `split.text`.")
    if align and not any(map(all, zip(sources["text"], sources["sound"], strict=True))):
        raise ValueError(f"No row of '{table}' has both words and sound, which align='words' needs.")
    if not extractors:
        extractors = {name: usual for name, usual in _USUAL.items() if any(sources[usual.reads])}
        extractors = _by_word(extractors, transcriber) if align else extractors
    for name, extractor in extractors.items() if not chosen.like else ():
        if not any(sources[extractor.reads]):
            raise ValueError(f"Stream {name!r} is made from {extractor.reads}, but no row of '{table}' has any.")
    if not any(any(sources[kind]) for kind in kinds):
        raise ValueError(f"No row of '{table}' has any {' or '.join(sorted(kinds))}.")

    source.streams = list(chosen.like.streams if chosen.like else extractors)
    source.extractors = {name: extractor.to_config() for name, extractor in extractors.items()}
    with (
        require("tqdm").tqdm(rows, "Extracting", unit="sample", disable=not verbose) as progress,
        nullcontext(io.BytesIO) if output is None else loading.scratch_files(Path(output)) as store,
    ):
        source.samples = _samples(progress, extractors, sources, folder)
        data = loading.from_source(source, chosen, store, table)
        if output is None:
            return data
        data.save(output, overwrite=overwrite)
    return loading.reopen(Path(output))


def _stated(streams: Any, options: Options) -> dict[str, Extractor]:
    if options.like:
        if streams is not None or not options.like.extractors:
            raise ValueError("`like` takes the place of `streams`, and needs a model that keeps its extractors.")
        streams = options.like.extractors
    if streams is None:
        return {}
    if not isinstance(streams, Mapping):
        raise ValueError(f"`streams` must be a dict from each stream's name to its extractor, but is {streams!r}.")
    Spec(dict.fromkeys(streams, 1))  # checks the names
    return {name: from_config(extractor).pinned() for name, extractor in streams.items()}


def _by_word(extractors: dict[str, Extractor], transcriber: Transcriber | None) -> dict[str, Extractor]:
    texts: list[Any] = [extractor for extractor in extractors.values() if extractor.reads == "text"]
    if len(texts) > 1 or len(texts) == len(extractors):
        raise ValueError(f"align='words' takes sound or video, and at most one text stream: {list(extractors)}.")
    text, timer = texts[0] if texts else None, transcriber or Transcriber()
    return {name: x if x is text else ByWord(x, text, timer).pinned() for name, x in extractors.items()}


def _sources(rows: list[Row], kinds: set[str], table: PathLike, listens: bool) -> Sources:
    """What each kind of extractor reads in each row, or None. Every file is opened now, so faults show at once.

    With `listens`, that includes the sound of each row that has no transcript.
    """
    found: Sources = {kind: [None] * len(rows) for kind in ("text", "sound", "picture")}
    faults: dict[str, None] = {}
    for number, row in enumerate(rows):
        found["text"][number] = row.sample.text or None
        wanted = kinds | {"sound"} if listens and not row.sample.text else kinds
        files = {kind: getattr(row, kind) for kind in wanted - {"text"}}
        for path in set(filter(None, files.values())):
            try:
                for kind in contents(clip := Clip(path, *row.span or ())):
                    if files.get(kind) == path:
                        found[kind][number] = clip
            except (ValueError, OSError) as error:
                faults[str(error)] = None
    if faults:
        lines = [f"Of the clips in '{table}', {len(faults)} cannot be used:", *list(faults)[:_FAULTS_SHOWN]]
        raise ValueError("\n  ".join(lines))
    return found


def _samples(
    rows: Any, extractors: Mapping[str, Extractor], sources: Sources, cache: Path | None
) -> Iterator[RawSample]:
    for row, text, found in zip(rows, sources["text"], streams_of(extractors, sources, cache), strict=True):
        streams = {name: RawStream(x, real_steps(x)) for name, x in found.items() if x is not None}
        yield row.sample._replace(streams=streams, text=text or row.sample.text)
