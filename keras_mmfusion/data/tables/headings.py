"""What a column's name suggests. The values have the last word: see `columns` and `label_table`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from keras_mmfusion.data.names import fold

# Within a role, an earlier word wins.
_WORDS = {
    "id": "id sample clip utterance segment file filename name path filepath item instance example",
    "recording": "recording video session trial record rec run take sequence seq episode series",
    "group": "subject person speaker participant actor patient user subj sub sbj pid sid uid ppt volunteer "
    "individual wearer athlete player driver student animal group",
    "split": "split subset partition",
    "label": "label labels class target activity",
    "start": "start onset begin from",
    "end": "end offset stop to finish",
    "duration": "duration",
    "time": "time timestamp timestamps frametime datetime seconds",
    "counter": "frame frameindex index idx row counter unnamed0 indexlevel0 step timestep seqno packet",
}
_ROLE_OF = {word: (role, rank) for role, words in _WORDS.items() for rank, word in enumerate(words.split())}
_NUMBERING = {"id", "ids", "no", "nr", "num", "number", "code", "name", "key", "idx", "index", "uid", "identifier"}
_OF_TIME = re.compile(
    r".*time(stamp)?s?|(time)?stamps?|dates?|epoc?h?|unix|utc|elapsed|clock|ticks?|ts|tstamp|sec(ond)?s?|"
    r"(milli|micro|nano)(s|secs?|seconds?)|years?|months?|days?|hours?|minutes?"
)
_UNITS = {
    "s": "s sec secs second seconds",
    "ms": "ms msec millis millisecond milliseconds",
    "us": "us μs usec micros microseconds",
    "ns": "ns nanos nanoseconds",
    "min": "min minutes",
    "h": "h hours",
    "days": "days",
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_SENSORS = re.compile(
    r"acc(el.*)?|gyr.*|mag(n.*)?|imu|e[cemko]g|eda|gsr|ppg|bvp|ibi|hrv?|temp.*|resp.*|audio|voice|video|vision|face|"
    r"text|pose|gaze|depth|force|baro.*|press.*|gps|light|orient.*|gravity"
)
_MEASURES = re.compile(
    r"heart|pulse|bpm|spo2|skin|therm.*|heat|warm.*|celsius|deg.*|°.*|humid.*|dist.*|pos(ition)?|alt(itude)?|angle|"
    r"speed|vel.*|volt.*|level|age|weight|height|mass|bmi|score|rating|valence|arousal|dominance|intensity|steps|"
    r"energy|calories|length|lat(itude)?|lon(gitude)?|confidence|batt.*"
)
AXES = ("x", "y", "z", "w")
_BRACKETS = re.compile(r"\s*[(\[](.*)[)\]]\s*$")


@lru_cache(maxsize=2**14)
def words(name: str) -> tuple[str, ...]:
    """("acc", "x") for "AccX (m/s2)"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _BRACKETS.sub("", name) or name)
    return tuple(re.findall(r"[^\W\d_]+|\d+|°", fold(spaced)))


def time_unit(name: str, stated: str = "") -> str | None:
    """The unit in a heading such as "Time (ms)" or "elapsed_s", or in the row of units under it."""
    brackets = _BRACKETS.search(name)
    found = [fold(stated).strip("()[]"), fold(brackets[1]) if brackets else "", *words(name)[::-1]]
    return next((_UNIT_OF[word] for word in found if word in _UNIT_OF), None)


@lru_cache(maxsize=2**14)
def hint(name: str) -> tuple[str | None, int]:
    """The role that the name suggests, and its rank among that role's names."""
    own = [word for index, word in enumerate(words(name)) if index == 0 or word not in _UNIT_OF]
    timed = [word for word in own if word not in ("t", "at") and not _OF_TIME.fullmatch(word)]
    bare = re.sub(r"(?<=.)id$", "", "".join(own[:-1] if len(own) > 1 and own[-1] in _NUMBERING else own))
    for key, roles in (("".join(own), _WORDS), (bare, _WORDS), ("".join(timed), ("start", "end"))):
        if key in _ROLE_OF and _ROLE_OF[key][0] in roles:
            role, rank = _ROLE_OF[key]
            return role, rank + (100 if key != "".join(own) and role == "label" else 0)
    return None, 0


def with_role(names: Sequence[str], *roles: str) -> list[str]:
    """The names that suggest these roles, the likeliest first."""
    return sorted((n for n in names if hint(n)[0] in roles), key=lambda n: (roles.index(hint(n)[0] or ""), hint(n)[1]))


def is_about_time(name: str) -> bool:
    own = words(name)
    return any(map(_OF_TIME.fullmatch, own)) or (0 < len(own) < 3 and set(own) <= {"t", "ms", "ns", "us", "s"})


def is_about_labels(name: str) -> bool:
    return any(_ROLE_OF.get(word, ("",))[0] == "label" for word in words(name))


def is_numbering(name: str) -> bool:
    return len(words(name)) > 1 and words(name)[-1] in _NUMBERING - {"index", "name", "key"}


def is_sensor(name: str) -> bool:
    return any(map(_SENSORS.fullmatch, words(name)))


def is_measure(name: str) -> bool:
    return not is_numbering(name) and (is_sensor(name) or any(map(_MEASURES.fullmatch, words(name))))


def is_channel(name: str, others: Sequence[str]) -> bool:
    """Whether it is a sensor's axis or only value, or one of a numbered row such as emg1 and emg2."""
    own = words(name)
    if own == ("y",):  # alone, it is as often the label
        return any(words(other) == ("x",) for other in others)
    if not own or own[-1] in (*AXES, "value", "axis"):
        return True
    return own[-1].isdigit() and sum(words(other)[:-1] == own[:-1] for other in others[:50]) > 1
