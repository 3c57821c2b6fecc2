"""Tells apart the sets of files in one folder, such as its train and test shards."""

from __future__ import annotations

import glob
import keyword
import os
import re
from collections import Counter

from feedline.storage.listing import matches, without_bookkeeping

_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval)(?![a-z])")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")


def splits_in(folder: str, names: list[str]) -> dict[str, list[str]]:
    """The globs for each, by a name that Python takes for a variable. Empty if the files are one set."""
    sets: dict[tuple[str, str], list[str]] = {}
    for name in names:
        sets.setdefault(_set_of(name[len(folder) :]), []).append(name)
    if len(sets) < 2:
        return {}
    uses, splits = Counter(word for word, _ in sets), dict[str, list[str]]()
    for word, stem in sorted(sets, key=lambda key: (not key[0].startswith("train"), key)):
        title = word if word and uses[word] == 1 else stem if word in stem.lower() else f"{word}_{stem}"
        title = re.sub(r"\W+", "_", title, flags=re.ASCII).strip("_") or "other"
        title = title if title.isidentifier() and not keyword.iskeyword(title) and title != "fl" else f"data_{title}"
        while title in splits:
            title += "_"
        splits[title] = globs_for(sets[word, stem])
    return splits


def _set_of(route: str) -> tuple[str, str]:
    """The split that it names, and for a shard what comes before its number."""
    word, (stem, *rest) = _SPLIT.search(route.lower()), _SHARD_NUMBER.split(os.path.basename(route))
    return word[0] if word else "", stem if rest else ""


def globs_for(names: list[str]) -> list[str]:
    """One that matches just these files, or else their names."""
    if len(names) == 1 and not _SHARD_NUMBER.search(names[0]):
        return names
    folder, start = os.path.split(os.path.commonprefix(names))  # noqa: RUF071 (Part of a name is wanted.)
    start = re.sub(r"\d+(-of-.*)?$", "", start, count=1)
    ending = re.search(r"(\.[A-Za-z][A-Za-z0-9]*){0,2}$", os.path.basename(names[0]))
    star = "*" + (ending[0] if ending else "")
    for rest in (star, os.path.join("**", star) if not start else os.path.join("*", "**", star)):
        pattern = glob.escape(os.path.join(folder, start)) + rest
        if without_bookkeeping(matches(pattern), pattern) == sorted(names):
            return [pattern]
    return names
