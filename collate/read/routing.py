"""Reading one file: each row goes to the stream that it belongs to."""

import contextlib
from typing import BinaryIO

from collate.read.lines import read_lines
from collate.read.log import FileLog, Log
from collate.read.specs import Specs
from collate.read.store import Store
from collate.read.streams import Stream
from collate.read.validate import undo_pandas, valid_rows
from lanekit.model.redaction import known_secrets
from lanekit.model.rows import Row


class _Router:
    """Rows go by `stream_id`, or else to the latest meta row of their system and prefix."""

    def __init__(self, file: str, store: Store) -> None:
        self._file, self._store = file, store
        self.streams: list[Stream] = []
        self.open: dict[tuple[str, str | None, str], Stream] = {}
        self._latest: dict[tuple[str, str | None], Stream] = {}

    def begin(self, number: int, prefix: str, row: Row, meta: Row | None) -> Stream:
        key = (row["system"], row.get("stream_id"), prefix)
        stream = self.open.get(key)
        if not (stream and stream.has_id and stream.meta is None):  # its rows came first
            stream = Stream(self._store, row["system"], self._file, number, prefix)
            stream.has_id = "stream_id" in row
            self.streams.append(stream)
        stream.meta = meta
        self.open[key] = self._latest[key[:2]] = stream
        return stream

    def stream_for(self, number: int, prefix: str, row: Row) -> Stream:
        """For a row that no open stream matches. Text such as `INFO: ` may look like a prefix."""
        key = (row["system"], row.get("stream_id"))
        if stream := self.open.get((*key, "")):
            return stream
        stream = self._latest.get(key)
        if stream and not prefix and (stream.has_id or not stream.has_rows):
            stream.prefix = ""
            self.open[(*key, "")] = stream
            return stream
        return self.begin(number, prefix, row, None)


def read_file(file: BinaryIO, name: str, store: Store, specs: Specs) -> tuple[list[Stream], Log]:
    log, router = FileLog(file=name), _Router(name, store)
    secrets = known_secrets()
    with contextlib.closing(read_lines(file)) as lines:
        for number, prefix, row, text in valid_rows(lines, log):
            # Another producer, or an earlier release, may have stored what this shell keeps secret.
            if secrets.values and (row.get("meta") or "note" in row):
                row = secrets.from_fields(row)
                text = secrets.from_json(text.decode()).encode()
            if row.get("meta"):
                specs.add_meta(row)
                router.begin(number, prefix, row, undo_pandas(row))
            else:
                stream = router.open.get((row["system"], row.get("stream_id"), prefix))
                stream = stream or router.stream_for(number, prefix, row)
                store.add(stream.packed, row, text)
                if stream.has_id and "loaded_code" in row:
                    stream.loaded_later |= row["loaded_code"]

    if router.streams or log.saw_row_text:
        return router.streams, log
    what = "holds no accy.versus rows" if log.noisy_lines or log.lost else "is empty"
    skipped = [f"{name} {what}, and was skipped"]
    # A lane that does not start leaves an empty file, or one that holds only its complaint.
    return [], Log(warnings=skipped, cuts=[] if log.saw_other_json else skipped)
