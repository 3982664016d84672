"""A window that shows protected frames. Tk is used because headless OpenCV has no windows."""

import threading

import av

from mirage_sdk.errors import InputError

_MAX_SIDE = 1280


class Preview:
    """Closing the window sets `stop`."""

    def __init__(self, stop: threading.Event) -> None:
        try:
            import tkinter

            self._window = tkinter.Tk()
        except Exception as error:  # TclError exists only if the import works
            raise InputError(f"--preview needs a display and Python's tkinter ({error})") from error
        self._window.title("mirage")
        self._window.protocol("WM_DELETE_WINDOW", stop.set)
        self._label = tkinter.Label(self._window)
        self._label.pack()

    def show(self, frame: av.VideoFrame) -> None:
        """Draw a frame."""
        from PIL import ImageTk

        scale = min(_MAX_SIDE / max(frame.width, frame.height), 1)
        image = frame.to_image(width=round(frame.width * scale), height=round(frame.height * scale))
        self._shown = ImageTk.PhotoImage(image)  # Tk keeps no reference of its own
        self._label.configure(image=self._shown)
        self._window.update()

    def close(self) -> None:
        """Remove the window."""
        self._window.destroy()
