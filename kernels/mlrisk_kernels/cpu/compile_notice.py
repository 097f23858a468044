"""Log one notice per process when Numba compiles a kernel that is not in its disk cache."""

import logging

from numba.core import event


class _CompileListener(event.Listener):  # type: ignore[misc]  # Numba is untyped
    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if not self.has_logged and dispatcher.__module__.startswith(__package__):
            self.has_logged = True
            logging.getLogger("mlrisk_kernels").warning(
                "Compiling kernels for this CPU. It takes a few seconds, and %s.",
                "later runs skip it"
                if dispatcher.stats.cache_path
                else "every run repeats it until NUMBA_CACHE_DIR names a writable directory",
            )

    def on_end(self, compile_event: event.Event) -> None:
        """Do nothing. `Listener` declares this method abstract."""


def register_compile_listener() -> None:
    event.register("numba:compile", _CompileListener())
