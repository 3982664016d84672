// Changes the faces in camera frames, in place, through the Python package mirage-sdk.
//
//   mirage::Protector protector;
//   mirage::Stream camera = protector.stream();
//   auto faces = camera.protect(mirage::Frame::packed(mirage::Format::bgr, data, w, h, stride));
//
// Threads: call anything from any thread. One Protector may be used by several at once.
// A Stream takes the frames of one camera, in order.
// Errors: every failure throws mirage::Error. The frame is then not protected, so drop it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace mirage {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// bgrx and rgbx also serve BGRA and RGBA: the fourth byte is left alone.
enum class Format { bgr, rgb, bgrx, rgbx, nv12, i420 };
enum class ColorMatrix { bt601, bt709, bt2020 };
// An interlaced frame weaves two moments together: the top field is its even rows.
enum class Scan { progressive, top_field_first, bottom_field_first };
// thorough searches harder and refines each change for longer. It is meant for recordings.
enum class Effort { realtime, thorough };

struct Plane {
  std::uint8_t* data = nullptr;  // the top row, in CPU memory
  std::ptrdiff_t stride = 0;     // bytes from one row to the next; negative if stored bottom-up
};

// Borrowed pixels: one plane if packed, Y and UV for NV12, and Y, U and V for I420.
struct Frame {
  Format format = Format::bgr;
  int width = 0;
  int height = 0;
  std::array<Plane, 3> planes{};
  ColorMatrix matrix = ColorMatrix::bt709;  // YUV only
  bool full_range = false;                  // YUV only
  // How a player shows the pixels. Faces are changed as they look there.
  int rotation = 0;           // clockwise degrees that set the frame upright: 0, 90, 180 or 270
  double pixel_aspect = 1.0;  // a stored pixel's width over its height
  Scan scan = Scan::progressive;

  static Frame packed(Format format, std::uint8_t* data, int width, int height,
                      std::ptrdiff_t stride) {
    return {format, width, height, {{{data, stride}, {}, {}}}};
  }
};

struct Point {
  double x, y;
};

// In the pixels of the frame as it is stored. An interlaced frame gives the faces of both fields.
struct Face {
  Point top_left, bottom_right;
  std::array<Point, 5> landmarks;  // eyes, nose tip, mouth corners
  double score;
  // How like the original the built-in guide still finds the face, from -1 to 1, if it looked.
  std::optional<double> cosine = std::nullopt;
  bool weak = false;  // the cosine is too high, so the face may well still be matched
};

struct Options {
  std::string engine;  // "cpu", "cuda", "tensorrt" or a model folder; empty for the best present
  double strength = 1.0;
  std::optional<std::string> key;  // random unless set
  int min_face = 32;
  int threads = 0;  // CPU threads for each call; 0 for one on each core
  Effort effort = Effort::realtime;
};

namespace detail {
struct Handle;
}

// Follows the faces of one camera. It keeps its Protector's networks alive.
class Stream {
 public:
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) noexcept = default;

  // Changes every face in place, and returns the faces.
  std::vector<Face> protect(const Frame& frame);

 private:
  friend class Protector;
  explicit Stream(std::shared_ptr<detail::Handle> handle) : handle_(std::move(handle)) {}
  std::shared_ptr<detail::Handle> handle_;
};

class Protector {
 public:
  // Loads the networks and warms them up.
  explicit Protector(const Options& options = {});

  // Changes every face in place, and returns the faces.
  std::vector<Face> protect(const Frame& frame) const;
  Stream stream() const;
  std::string backend() const;

 private:
  std::shared_ptr<detail::Handle> handle_;
};

}  // namespace mirage
#pragma GCC visibility pop
