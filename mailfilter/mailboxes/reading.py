"""Running a job over the messages of many files, on all cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from mailfilter.errors import UserError
from mailfilter.mailboxes.files import STDIN, Mail, Skipped, read_file
from mailfilter.mailboxes.folders import File, expand, files_under
from mailfilter.parallel import parallel_map

R = TypeVar("R")
_STREAMED_FROM = 1 << 20  # a larger file may be a long mbox, which no one worker should get whole
_BYTES_A_WEIGHT = 20_000

_Work = tuple[int, str, bool, Mail | Skipped | None]


def _is_streamed(file: File) -> bool:
    if file.marks is not None:
        return False
    return (
        file.path == STDIN
        or not os.path.isfile(file.path)
        or os.path.getsize(file.path) > _STREAMED_FROM
    )


def map_mail(
    job: Callable[[Mail], R], files: list[File], limit: int
) -> Iterator[tuple[int, R | Skipped]]:
    """The result for each message, in order, with the index of its file."""

    def work() -> Iterator[_Work]:
        for index, file in enumerate(files):
            if _is_streamed(file):
                yield from ((index, "", False, item) for item in read_file(file.path, limit))
            else:
                yield index, file.path, file.marks is not None, None

    def run(task: _Work) -> tuple[int, list[R | Skipped]]:
        index, path, single, item = task
        items = [item] if item else read_file(path, limit, single=single)
        return index, [job(found) if isinstance(found, Mail) else found for found in items]

    def weight(task: _Work) -> int:
        return 1 + len(task[3].raw) // _BYTES_A_WEIGHT if isinstance(task[3], Mail) else 1

    for index, results in parallel_map(run, work(), weight):
        for result in results:
            yield index, result


def no_mail(path: str, skipped: Skipped | None = None) -> UserError:
    name = "standard input" if path == STDIN else path
    if skipped and skipped.source == path:
        return UserError(f"{name} holds no usable mail ({skipped.reason})")
    return UserError(
        f"{name} holds no mail; give a Maildir, an mbox, a folder of messages or one message"
    )


def map_paths(
    job: Callable[[Mail], R], patterns: Iterable[str], limit: int
) -> Iterator[R | Skipped]:
    """Over everything under the paths. Raises at the end if one of them held no mail."""
    paths = expand(patterns)
    owners: list[str] = []
    files: list[File] = []
    for path in paths:
        files += files_under([path])
        owners += [path] * (len(files) - len(owners))
    empty: dict[str, Skipped | None] = dict.fromkeys(paths)
    for index, result in map_mail(job, files, limit):
        if not isinstance(result, Skipped):
            empty.pop(owners[index], None)
        elif result.source == owners[index] and result.source in empty:
            empty[result.source] = result
            if len(paths) == 1:
                continue
        yield result
    for path, skipped in empty.items():
        raise no_mail(path, skipped)
