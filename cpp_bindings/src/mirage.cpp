#include "mirage/mirage.hpp"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdlib>
#include <tuple>

#include "interpreter.hpp"

namespace py = pybind11;
using namespace py::literals;

namespace mirage {

// A Python Protector or Stream.
struct __attribute__((visibility("hidden"))) detail::Handle {
  py::object target;
  py::object protect_planes;
};

namespace {

// Runs `work` with the interpreter's lock, and lets no Python exception out.
template <typename Work>
auto in_python(Work work) {
  const py::gil_scoped_acquire lock;
  try {
    return work();
  } catch (const py::error_already_set& error) {
    std::string message = py::bytes(py::str(error.value()).attr("encode")("utf-8", "replace"));
    if (error.matches(PyExc_ImportError)) {
      message += ". Install mirage-sdk, or set MIRAGE_PYTHON to the python that has it.";
    }
    throw Error(message);
  } catch (const py::builtin_exception& error) {
    throw Error(error.what());
  }
}

std::shared_ptr<detail::Handle> hold(py::object target, py::object protect_planes) {
  return {new detail::Handle{std::move(target), std::move(protect_planes)},
          [](detail::Handle* handle) {
            if (!Py_IsInitialized()) return;  // a Python host has shut down first
            const py::gil_scoped_acquire lock;
            delete handle;
          }};
}

const detail::Handle& checked(const std::shared_ptr<detail::Handle>& handle) {
  if (!handle) throw Error("This object was moved from.");
  return *handle;
}

py::memoryview view(const Plane& plane, py::ssize_t rows, py::ssize_t columns,
                    py::ssize_t channels) {
  if (!plane.data) throw Error("A plane that the frame's format needs is null.");
  if (std::abs(plane.stride) < columns * channels) {
    throw Error("A plane's stride is " + std::to_string(plane.stride) +
                " bytes, but its rows take " + std::to_string(columns * channels) + ".");
  }
  std::vector<py::ssize_t> shape{rows, columns}, strides{plane.stride, channels};
  if (channels > 1) {
    shape.push_back(channels);
    strides.push_back(1);
  }
  return py::memoryview::from_buffer(plane.data, shape, strides);
}

py::tuple views(const Frame& frame) {
  if (frame.width <= 0 || frame.height <= 0) throw Error("A frame's size must be positive.");
  const py::ssize_t rows = frame.height, columns = frame.width;
  const auto full = [&](int channels) { return view(frame.planes[0], rows, columns, channels); };
  const auto half = [&](std::size_t index, int channels) {
    return view(frame.planes[index], (rows + 1) / 2, (columns + 1) / 2, channels);
  };
  switch (frame.format) {
    case Format::bgr:
    case Format::rgb:
      return py::make_tuple(full(3));
    case Format::bgrx:
    case Format::rgbx:
      return py::make_tuple(full(4));
    case Format::nv12:
      return py::make_tuple(full(1), half(1, 2));
    case Format::i420:
      return py::make_tuple(full(1), half(1, 1), half(2, 1));
  }
  throw Error("The frame's format is unknown.");
}

std::vector<Face> protect_with(const detail::Handle& handle, const Frame& frame) {
  const bool rgb = frame.format == Format::rgb || frame.format == Format::rgbx;
  const char* matrix = frame.matrix == ColorMatrix::bt601    ? "bt601"
                       : frame.matrix == ColorMatrix::bt2020 ? "bt2020"
                                                             : "bt709";
  std::optional<int> first_field;
  if (frame.scan != Scan::progressive) first_field = frame.scan == Scan::top_field_first ? 0 : 1;
  const auto rows = in_python([&] {
    return handle
        .protect_planes(handle.target, views(frame), "rgb"_a = rgb,
                        "full_range"_a = frame.full_range, "matrix"_a = matrix,
                        "rotation"_a = frame.rotation, "pixel_aspect"_a = frame.pixel_aspect,
                        "first_field"_a = first_field)
        .cast<std::vector<std::tuple<std::array<double, 15>, std::optional<double>, bool>>>();
  });
  std::vector<Face> faces;
  for (const auto& [row, cosine, weak] : rows) {
    Face face{{row[0], row[1]}, {row[2], row[3]}, {}, row[14], cosine, weak};
    for (std::size_t i = 0; i < 5; ++i) face.landmarks[i] = {row[4 + 2 * i], row[5 + 2 * i]};
    faces.push_back(face);
  }
  return faces;
}

}  // namespace

Protector::Protector(const Options& options) {
  ensure_interpreter();
  handle_ = in_python([&] {
    const auto sdk = py::module_::import("mirage_sdk.cpp_glue");
    // Paths and keys need not be UTF-8.
    const auto text = py::module_::import("os").attr("fsdecode");
    const py::object key = options.key ? text(py::bytes(*options.key)) : py::object(py::none());
    const char* effort = options.effort == Effort::thorough ? "thorough" : "realtime";
    return hold(sdk.attr("warmed_up")(text(py::bytes(options.engine)), "key"_a = key,
                                      "strength"_a = options.strength, "effort"_a = effort,
                                      "min_face"_a = options.min_face,
                                      "threads"_a = options.threads),
                sdk.attr("protect_planes"));
  });
}

std::vector<Face> Protector::protect(const Frame& frame) const {
  return protect_with(checked(handle_), frame);
}

Stream Protector::stream() const {
  const detail::Handle& handle = checked(handle_);
  return in_python(
      [&] { return Stream(hold(handle.target.attr("stream")(), handle.protect_planes)); });
}

std::string Protector::backend() const {
  return in_python([&] { return checked(handle_).target.attr("backend").cast<std::string>(); });
}

std::vector<Face> Stream::protect(const Frame& frame) {
  return protect_with(checked(handle_), frame);
}

}  // namespace mirage
