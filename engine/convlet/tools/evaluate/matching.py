"""Matches a data set's classes to a model's, and never guesses between two."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from convlet.errors import ConvletError
from convlet.labels.rows import whole_number
from convlet.system.text import read_text

UNKNOWN = "unknown"  # the class of photos that are in no other
SYNSET = re.compile(r"n\d{8}")
_PREFIXED = re.compile(r"(?:n\d{8}|\d+)[ .]+(.+)")


def normalise_name(name: str) -> str:
    """Ignores what people vary freely: case, Unicode form, and spaces, hyphens or underscores."""
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).casefold())).strip()


def unknown_index(labels: Sequence[str]) -> int | None:
    return next(
        (index for index, label in enumerate(labels) if normalise_name(label) == UNKNOWN), None
    )


def likely_meant(name: str, labels: Collection[str]) -> str | None:
    """The label that `name` may be a misspelling of."""
    spellings = {normalise_name(label): label for label in labels}
    close = difflib.get_close_matches(normalise_name(name), spellings, 1, cutoff=0.85)
    return spellings[close[0]] if close else None


def match_classes(
    names: Collection[str], labels: Sequence[str], label_file: Path | None, is_index: bool
) -> dict[str, int]:
    """The model's output for each of `names`, which are all indices, all WordNet ids or names.

    If the model has the class "unknown", that is the class of every name that it lacks.
    """
    found, unknown = match_known(names, labels, label_file, is_index), unknown_index(labels)
    missing = [name for name in names if name not in found]
    if missing and (numbers := _as_indices(names, labels, is_index)):
        last = len(labels) - _offset(numbers, labels) - 1
        raise ConvletError(
            f"there is a class {max(numbers.values())}, but the model's classes are 0 to {last}. "
            "Number them from 0."
        )
    if unknown is not None and not _are_synsets(names, labels):
        return dict.fromkeys(missing, unknown) | found
    if missing:
        synonyms = {normalise_name(synonym) for label in labels for synonym in label.split(",")}
        raise ConvletError(_no_such_class(missing, synonyms))
    return found


def match_known(
    names: Collection[str], labels: Sequence[str], label_file: Path | None, is_index: bool
) -> dict[str, int]:
    """Like `match_classes`, but leaves out the names that the model lacks."""
    if numbers := _as_indices(names, labels, is_index):
        offset = _offset(numbers, labels)
        return {name: n + offset for name, n in numbers.items() if n + offset < len(labels)}
    if _are_synsets(names, labels):
        return _match_synsets(names, len(labels), _background(labels), label_file)
    return _match_names(names, labels)


def _are_labels(names: Collection[str], labels: Sequence[str], is_index: bool) -> bool:
    unnamed = list(labels) == [str(index) for index in range(len(labels))]
    among = any if unknown_index(labels) is not None else all  # the rest count as "unknown"
    return not (is_index or unnamed) and among(map(set(labels).__contains__, names))


def _as_indices(names: Collection[str], labels: Sequence[str], is_index: bool) -> dict[str, int]:
    """Each name as a class index, or nothing unless all of them are indices."""
    numbers = {name: n for name in names if (n := whole_number(name)) is not None}
    return (
        numbers if len(numbers) == len(names) and not _are_labels(names, labels, is_index) else {}
    )


def _are_synsets(names: Collection[str], labels: Sequence[str]) -> bool:
    return all(map(SYNSET.fullmatch, names)) and set(names).isdisjoint(labels)


def _background(labels: Sequence[str]) -> int:
    """1 if the model's first class is ImageNet's "background", which data sets do not count."""
    return int(len(labels) == 1001 and normalise_name(labels[-1]) != "background")


def _offset(numbers: dict[str, int], labels: Sequence[str]) -> int:
    """What to add to a data set's indices. Those with 1000 but no 0 already count "background"."""
    counts_background = min(numbers.values()) > 0 and max(numbers.values()) == 1000
    return 0 if counts_background else _background(labels)


def _match_synsets(
    names: Collection[str], count: int, background: int, label_file: Path | None
) -> dict[str, int]:
    text = read_text(label_file) if label_file else ""
    # Training tools number a full set of ids in sorted order.
    for ids in (re.findall(rf"^{SYNSET.pattern}", text, re.MULTILINE), sorted(names)):
        if len(ids) in (count, count - background):
            indices = {synset: index for index, synset in enumerate(ids, count - len(ids))}
            return {name: indices[name] for name in names if name in indices}
    raise ConvletError(
        f"{min(names)} is a WordNet id, and the model's labels have none. Give --labels with a "
        'file of lines such as "n01440764 tench", or name the classes as in "n01440764_tench".'
    )


def _match_names(names: Collection[str], labels: Sequence[str]) -> dict[str, int]:
    # From the strictest reading to the loosest: "cardigan" is not "Cardigan, a Welsh corgi".
    tiers: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(4)]
    for index, label in enumerate(labels):
        synonyms = label.split(",")
        readings = (
            [label],
            synonyms[:1],
            map(normalise_name, (label, synonyms[0])),
            map(normalise_name, synonyms),
        )
        for tier, spellings in zip(tiers, readings, strict=True):
            for spelling in spellings:
                tier[unicodedata.normalize("NFC", spelling)].add(index)

    found = {}
    for name in names:
        exact, key = unicodedata.normalize("NFC", name), normalise_name(name)
        tries = list(zip(tiers, (exact, exact, key, key), strict=True))
        if prefixed := _PREFIXED.fullmatch(key):  # "n01440764_tench", "001.Albatross"
            tries += [(tier, prefixed[1]) for tier in tiers[2:]]
        matches = sorted(next((tier[text] for tier, text in tries if text in tier), ()))
        if len(matches) > 1:
            choices = " and ".join(f'{index} ("{labels[index]}")' for index in matches[:3])
            raise ConvletError(f'"{name}" fits the model\'s classes {choices}. Use class indices.')
        if matches:
            found[name] = matches[0]
    return found


def _no_such_class(missing: Sequence[str], known: Collection[str]) -> str:
    def described(name: str) -> str:
        close = likely_meant(name, known)
        return f'"{name}" (is it "{close}"?)' if close else f'"{name}"'

    more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
    return (
        f"the model has no class {', '.join(map(described, missing[:5]))}{more}. "
        "Name the classes as the model's labels do, or all by their index."
    )
