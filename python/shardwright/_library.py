"""The C library, through ctypes.

1. Each call runs on a thread of its own while the caller waits, so Ctrl-C raises at once. The
   call then ends in the background, and keeps its arguments alive until it has. Only a search
   that has begun takes the first Ctrl-C as a request for its best plan so far.
2. A C object is freed with the last reference to its handle.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Self

from . import _native
from ._errors import InputError, MachineError, UnmetError

ERRORS = {error.status: error for error in (UnmetError, InputError, MachineError)}
MESSAGE_BYTES = 4096  # of sw_error
LONGEST_WAIT_S = 0.1  # a signal that comes just before a wait does not end it
PROGRESS = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p)

library = ctypes.CDLL(str(_native.find("libshardwright.so")))
library.sw_version.restype = ctypes.c_char_p


class Handle(ctypes.c_void_p):
    """An owned pointer. As a function's result, it is passed through `out`."""

    release: Callable[[ctypes.c_void_p], object]

    def out(self) -> "ctypes._Pointer[Self]":
        return ctypes.pointer(self)

    def __del__(self) -> None:
        self.release(self)


class Text(Handle):
    release = library.sw_string_free


class PlanHandle(Handle):
    release = library.sw_plan_free


class Options(Handle):
    release = library.sw_options_free
    report: object  # kept alive, since the C object points to it

    def __init__(self, settings: Iterable[tuple[str, str | None]]) -> None:
        super().__init__()
        call("sw_options_create", self.out())
        for name, value in settings:
            self.set(name, value)

    def set(self, name: str, value: str | None) -> None:
        call("sw_options_set", self, name, value)


def to_c(argument: object) -> object:
    if not isinstance(argument, str | os.PathLike):
        return argument
    encoded = os.fsencode(argument)
    if b"\0" in encoded:
        raise InputError(f"{argument!r} holds a null character")
    return encoded


def call(function: str, *arguments: object, stop: Callable[[], bool] = lambda: False) -> None:
    """Calls a function that returns a status. Every argument is a pointer, text or None.

    Ctrl-C calls `stop`, which says whether the function will now end with a result.
    """
    message = ctypes.create_string_buffer(MESSAGE_BYTES)
    outcome: Future[int] = Future()

    def work() -> None:
        try:
            outcome.set_result(library[function](*map(to_c, arguments), message))
        except Exception as error:
            outcome.set_exception(error)

    def wait_for_outcome() -> None:
        while not outcome.done():
            wait([outcome], LONGEST_WAIT_S)

    threading.Thread(target=work, name=function, daemon=True).start()
    try:
        wait_for_outcome()
    except KeyboardInterrupt:
        if not stop():
            raise
        wait_for_outcome()
        if outcome.result():
            raise
    if status := outcome.result():
        raise ERRORS[status](message.value.decode(errors="replace"))


def text(function: str, *arguments: object) -> str:
    result = Text()
    call(function, result.out(), *arguments)
    return ctypes.string_at(result).decode(errors="replace")


class Watch:
    """Follows the searches under some options. Once stopped, they end at their next step."""

    def __init__(self, options: Options) -> None:
        self.has_begun = self.is_stopped = False
        options.report = PROGRESS(self.goes_on)
        library.sw_options_on_progress(options, options.report, None)

    def goes_on(self, context: object, progress: object) -> bool:
        self.has_begun = True
        return not self.is_stopped

    def stop(self) -> bool:
        self.is_stopped = True
        return self.has_begun

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def search(model: str | os.PathLike[str], options: Options) -> PlanHandle:
    plan = PlanHandle()
    with Watch(options) as watch:
        call("sw_plan_search", plan.out(), model, options, stop=watch.stop)
    return plan


def version() -> str:
    return str(library.sw_version().decode())
