#include "interpreter.hpp"

#include <Python.h>
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <string>

#include "mirage/mirage.hpp"

namespace mirage {
namespace {

// Python finds its packages, a virtual environment's too, from the path of its executable.
std::string python_executable() {
  const char* chosen = std::getenv("MIRAGE_PYTHON");
  std::string path = chosen && *chosen ? chosen : MIRAGE_BUILD_PYTHON;
  if (access(path.c_str(), X_OK) != 0) {
    throw Error("There is no Python at " + path +
                ". Set MIRAGE_PYTHON to the python of the environment that has mirage-sdk.");
  }
  return path;
}

// Plug-ins are loaded with private symbols, and NumPy's modules look for Python's globally.
void share_python_symbols() {
  Dl_info library;
  if (dladdr(reinterpret_cast<void*>(&Py_IsInitialized), &library)) {
    dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  }
}

PyStatus start(const std::string& executable) {
  PyPreConfig early;
  PyPreConfig_InitPythonConfig(&early);
  early.configure_locale = 0;  // the locale is the host's
  early.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&early);
  if (PyStatus_Exception(status)) return status;

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  config.parse_argv = 0;
  status = PyConfig_SetBytesString(&config, &config.program_name, executable.c_str());
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

}  // namespace

void ensure_interpreter() {
  static std::mutex starting;
  const std::lock_guard<std::mutex> lock(starting);
  if (Py_IsInitialized()) return;
  share_python_symbols();

  struct sigaction interrupt;
  sigaction(SIGINT, nullptr, &interrupt);
  const PyStatus status = start(python_executable());
  if (PyStatus_Exception(status)) {
    throw Error(std::string("Python could not start: ") + (status.err_msg ? status.err_msg : "") +
                ". MIRAGE_PYTHON must name a Python " PY_VERSION " environment.");
  }
  // The first import of `signal` takes SIGINT whatever the configuration says, so do it now.
  Py_XDECREF(PyImport_ImportModule("signal"));
  PyErr_Clear();
  sigaction(SIGINT, &interrupt, nullptr);
  PyEval_SaveThread();
}

}  // namespace mirage
