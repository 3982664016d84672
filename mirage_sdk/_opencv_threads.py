"""Has OpenCV's workers sleep when idle. OpenCV reads this once, when it is first imported.

By default they spin for over a millisecond after each call, on cores that the networks then need.
"""

import os

os.environ.setdefault("OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER", "0")
