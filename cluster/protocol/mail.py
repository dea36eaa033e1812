"""What workers send straight to each other, and where it waits until it is asked for."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any, NamedTuple

from .job import WorkerId
from .spool import Spool, Spooled

Topic = tuple[Hashable, ...]  # it begins with the kind of content


class Letter(NamedTuple):
    """`size` is about that of the content. What is too large for one letter comes in several, up to the last."""

    sender: WorkerId
    topic: Topic
    content: Any
    size: int = 0
    is_last: bool = True


class Mailbox:
    """Keeps each sender's letters on a topic in order. Beyond `most_bytes` in all, they wait on disk."""

    def __init__(self, spool: Spool, most_bytes: int) -> None:
        self._spool, self._room = spool, most_bytes
        self._letters: dict[tuple[WorkerId, Topic], deque[Letter]] = defaultdict(deque)
        self._whole: Counter[tuple[WorkerId, Topic]] = Counter()

    def put(self, letter: Letter) -> None:
        if letter.size > self._room:
            letter = letter._replace(content=self._spool.put(letter.content), size=0)
        self._room -= letter.size
        self._letters[letter.sender, letter.topic].append(letter)
        self._whole[letter.sender, letter.topic] += letter.is_last

    def has(self, sender: WorkerId, topic: Topic) -> bool:
        return self._whole[sender, topic] > 0

    def take(self, sender: WorkerId, topic: Topic) -> list[Any]:
        """The contents up to the next last letter. Those from disk cost page cache, and no memory of the process."""
        letters, contents = self._letters[sender, topic], []
        while True:
            letter = letters.popleft()
            self._room += letter.size
            contents.append(letter.content.take() if isinstance(letter.content, Spooled) else letter.content)
            if letter.is_last:
                self._whole[sender, topic] -= 1
                return contents
