"""What a trial wrote, as plain data. Both sides import this, so it has no TensorFlow."""

from __future__ import annotations

from typing import Literal, TypedDict

from .messages import Leaf

# In the trial's folder. It holds the manifest, a copy of each text, and the file `arrays`.
FOLDER = "written"
NAME = "manifest.json"
# Of a longer text, only the start and the end are read.
HEAD_BYTES, TAIL_BYTES = 2_000_000, 200_000

# "opaque" has only its digest. "unread" is beyond the limits, or from a run that was stopped.
FileKind = Literal["text", "arrays", "opaque", "unread", "removed"]


class WrittenFile(TypedDict):
    name: str  # relative to the project, if it is inside
    is_in_project: bool
    kind: FileKind
    digest: str
    copy: str  # of a text
    arrays: dict[str, Leaf]
    has_more: bool  # than those arrays


class Manifest(TypedDict):
    files: list[WrittenFile]  # the oldest first
    unlisted: list[str]  # folders with too many files to go through
    shared: list[str]  # `writable` folders that it wrote to, as other trials do
    has_tracked: bool  # it logged to a tracker's offline folder
    chatter: list[str]  # the messages that TensorFlow and Keras logged
    variables_left_out: int
