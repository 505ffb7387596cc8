"""The account of a file: counts, bad rows, and what the good ones amount to."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from onceward import InvalidRequest, OncewardError, SmsContent, Verdict
from onceward.bulk import KEPT_PROBLEMS
from workers.operations.sending.checks import CheckedRequest
from workers.operations.sending.preview import preview
from workers.operations.sending.segments import segments

NAMED_CHARACTERS = 10


class FileReport:
    def __init__(
        self, *, dry_run: bool, not_checked: str | None, on_problem: Callable[[int, str, str], None]
    ) -> None:
        """`on_problem` is told the line, field and problem of each bad row as it is found."""
        self._on_problem = on_problem
        self.counts = dict.fromkeys(Verdict, 0)
        self.finished = False
        self.dry_run, self.not_checked = dry_run, not_checked
        self.ignored_columns: list[str] = []
        self._problems: list[dict[str, Any]] = []
        self.channels: Counter[str] = Counter()
        self.samples: list[dict[str, Any]] = []
        self.messages: Counter[str] = Counter()
        self.segments: Counter[str] = Counter()
        self.outside_gsm: Counter[str] = Counter()
        self.first_lines: dict[str, int] = {}
        self._now, self.past_deadline = datetime.now(UTC), 0

    @property
    def bad_rows(self) -> int:
        return self.counts[Verdict.CONFLICTING] + self.counts[Verdict.INVALID]

    def add(self, line: int, verdict: Verdict, error: OncewardError | None = None) -> None:
        self.counts[verdict] += 1
        if error is None:
            return
        field, problem = "key", str(error).removeprefix("key: ")
        if isinstance(error, InvalidRequest):
            field, problem = error.field, error.problem
        self._on_problem(line, field, problem)
        if len(self._problems) < KEPT_PROBLEMS:
            self._problems.append(
                {"line": line, "verdict": verdict, "field": field, "problem": problem}
            )

    def describe(self, line: int, checked: CheckedRequest) -> None:
        """Count a row that would be sent."""
        request = checked.request
        self.channels[request.channel] += 1
        if self.channels[request.channel] == 1:
            self.samples.append({"line": line} | preview(checked))
        if request.expires_at and request.expires_at <= self._now:
            self.past_deadline += 1
        if isinstance(request.content, SmsContent):
            sms = segments(request.content.text)
            self.messages[sms.encoding] += 1
            self.segments[sms.encoding] += sms.count
            for character in sms.outside_gsm:
                self.outside_gsm[character] += 1
                self.first_lines.setdefault(character, line)

    def as_json(self) -> dict[str, Any]:
        summary = {
            "dry_run": self.dry_run,
            "finished": self.finished,
            "rows": sum(self.counts.values()),
            **{verdict.value: count for verdict, count in self.counts.items()},
            "problems": sorted(self._problems, key=lambda problem: problem["line"]),
            "ignored_columns": self.ignored_columns,
            "not_checked": self.not_checked,
        }
        if not self.dry_run:
            return summary
        sms = {
            "segments": self.segments.total(),
            "encodings": {
                encoding: {"messages": count, "segments": self.segments[encoding]}
                for encoding, count in self.messages.items()
            },
            "outside_gsm": [
                {"character": one, "messages": count, "first_line": self.first_lines[one]}
                for one, count in self.outside_gsm.most_common(NAMED_CHARACTERS)
            ],
        }
        return summary | {
            "channels": self.channels,
            "past_deadline": self.past_deadline,
            "sms": sms,
            "samples": self.samples,
        }
