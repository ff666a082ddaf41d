"""The threads on which evaluations run."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future

from versus.evaluation.evaluation import Evaluation


class Dropped(BaseException):
    """Nobody waits for this evaluation any more."""


class Task(Future[Evaluation]):
    """Cancelling one that is under way ends it too, with a CancelledError."""

    is_dropped = False

    def cancel(self) -> bool:
        self.is_dropped = True
        return super().cancel()


class Pool:
    """Python would not exit before a ThreadPoolExecutor had done all its work."""

    def __init__(self, count: int) -> None:
        self._queue = queue.SimpleQueue[tuple[Task, Callable[[], Evaluation]] | None]()
        self._is_closed, self._running = False, dict[int, Task]()
        self._door, self._seats = threading.Lock(), threading.Semaphore(count)
        self._threads = [
            threading.Thread(target=self._work, name="versus-evaluate", daemon=True)
            for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() in self._threads

    def submit(self, work: Callable[[], Evaluation]) -> Task:
        self._queue.put((task := Task(), work))
        if self._is_closed:
            task.cancel()
        return task

    def tick(self) -> None:
        """For a task to call while it waits."""
        task = self._running.get(threading.get_ident())
        if task and (self._is_closed or task.is_dropped):
            raise Dropped

    @contextlib.contextmanager
    def seated(self, alone: bool) -> Iterator[None]:
        """A task that is `alone` waits for the others to leave, and keeps new ones out."""
        count = len(self._threads) if alone else 1
        with self._door:
            for _ in range(count):
                self._seats.acquire()
        try:
            self.tick()
            yield
        finally:
            self._seats.release(count)

    def close(self) -> None:
        self._is_closed = True
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while item := self._queue.get():
            self._run(*item)
            del item

    def _run(self, task: Task, work: Callable[[], Evaluation]) -> None:
        if self._is_closed:
            task.cancel()
        if task.set_running_or_notify_cancel():
            self._running[threading.get_ident()] = task
            try:
                task.set_result(work())
            except BaseException as error:
                task.set_exception(CancelledError() if isinstance(error, Dropped) else error)
            del self._running[threading.get_ident()]
