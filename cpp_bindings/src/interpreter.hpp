#pragma once

namespace mirage {

// Starts Python unless the process runs it already. It is never stopped: NumPy cannot restart.
void ensure_interpreter();

}  // namespace mirage
