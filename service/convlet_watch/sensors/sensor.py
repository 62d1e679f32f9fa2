"""One region of one camera, whose state changes only after several equal answers."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypedDict

from convlet.image.regions import Box, same_shape, scaled, visible
from convlet_watch.cameras.frame import Thumbnail
from convlet_watch.config.schema import SensorConfig
from convlet_watch.errors import Unavailable
from convlet_watch.sensors.change import has_changed
from convlet_watch.server.client import Answer

_RECHECK_SECONDS = 60  # how long an answer holds for a region that has not changed
_HISTORY = 30
_WAITING = "Waiting for enough equal answers."
_BLANK = "Its region is blank, as behind a covered lens."
_BLANK_VOTE, _DOUBTFUL_FOR, _DOUBTFUL_AGAINST = object(), object(), object()


class Reading(TypedDict):
    id: str
    state: str | None
    score: float | None
    since: str | None
    available: bool


@dataclass(frozen=True)
class _Classified:
    thumbnail: Thumbnail
    answer: Answer
    time: float


class Sensor:
    def __init__(self, name: str, config: SensorConfig, on_change: Callable[["Sensor"], None]):
        """`on_change` is called when the state or the availability has changed."""
        self.name, self.config, self._on_change = name, config, on_change
        self.state: str | None = None
        self.score: float | None = None  # of the last answer that was for the state
        self.since: str | None = None
        self.problem: str | None = "Waiting for a frame."  # why it is unavailable
        self.history = deque[tuple[str, str | None]](maxlen=_HISTORY)  # None for unavailable
        self.changes = self.classified = self.unchanged = 0
        self._last: _Classified | None = None
        self._vote: object = None
        self._votes = 0  # equal ones in a row
        self.crop_frame = config.crop_frame

    @property
    def model(self) -> str:
        return self.config.model or self.name

    @property
    def answer(self) -> Answer | None:
        """The newest answer, even if it was below the threshold."""
        return self._last.answer if self._last else None

    def reading(self) -> Reading:
        return Reading(
            id=self.name,
            state=self.state,
            score=self.score,
            since=self.since,
            available=self.problem is None,
        )

    def configure(self, config: SensorConfig) -> None:
        old, self.config = self.config, config
        debounce_keys = {"threshold", "confirm"}
        if old.model_dump(exclude=debounce_keys) != config.model_dump(exclude=debounce_keys):
            self.crop_frame = config.crop_frame
            self.mark_unavailable("Waiting for a frame.")

    def region(self, size: tuple[int, int]) -> Box | None:
        """The sensor's box in a frame of this size, or None for the whole frame."""
        if not (box := self.config.crop):
            return None
        chosen_on = self.crop_frame or size
        if not same_shape(chosen_on, size):
            old, new = ("{} x {}".format(*each) for each in (chosen_on, size))
            raise Unavailable(f"Its region was chosen on {old}, and the frame is now {new}.")
        if not (part := visible(scaled(box, chosen_on, size), size[1], size[0])):
            raise Unavailable("Its region lies outside the frame, which is {} x {}.".format(*size))
        return part

    def repeat_answer(self, thumbnail: Thumbnail, version: str) -> bool:
        """Counts the last answer again, if it still holds.

        The comparison is with the frame that was classified, so a slow change adds up.
        """
        last = self._last
        if not last or last.answer.version != version or has_changed(last.thumbnail, thumbnail):
            return False
        if time.monotonic() - last.time > _RECHECK_SECONDS:
            return False
        self.unchanged += 1
        self._count(last.answer)
        return True

    def take_answer(self, answer: Answer, thumbnail: Thumbnail, size: tuple[int, int]) -> None:
        if not answer.blank:  # `crop_frame` defaults to the size of the first real picture
            self.crop_frame = self.crop_frame or size
        self._last = _Classified(thumbnail, answer, time.monotonic())
        self.classified += 1
        self._count(answer)

    def mark_unavailable(self, problem: str) -> None:
        """Makes it unavailable, and forgets the answers so far."""
        self._last, self._vote, self._votes = None, None, 0
        self._set(self.state, problem)

    def _count(self, answer: Answer) -> None:
        """Counts an answer as a vote, and changes the state after `confirm` equal votes.

        After an outage the old state may be wrong. It returns after one confident answer for it, or
        after `confirm` doubtful ones.
        """
        sure = answer.score >= self.config.threshold
        doubt = _DOUBTFUL_FOR if self.state in (None, answer.label) else _DOUBTFUL_AGAINST
        vote = _BLANK_VOTE if answer.blank else answer.label if sure else doubt
        self._vote, self._votes = vote, self._votes + 1 if vote == self._vote else 1
        confirmed = self._votes >= self.config.confirm
        if vote == self.state or (confirmed and vote == answer.label):
            self.score = answer.score
            self._set(answer.label, None)
        elif confirmed and vote is _BLANK_VOTE:
            self._set(self.state, _BLANK)
        elif confirmed and vote is _DOUBTFUL_FOR:
            self._set(self.state, None)
        elif self.problem:
            self._set(self.state, _BLANK if answer.blank else _WAITING)

    def _set(self, state: str | None, problem: str | None) -> None:
        new_state = state != self.state
        changed = new_state or (problem is None) != (self.problem is None)
        self.state, self.problem = state, problem
        if changed:
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            self.since = now if new_state else self.since
            self.changes += new_state
            if state is not None:
                self.history.append((now, None if problem else state))
            self._on_change(self)
