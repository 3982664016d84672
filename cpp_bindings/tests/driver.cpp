// Exercises the library for tests/test_cpp.py and benchmarks/frame_speed.py.
// Usage: mirage_driver SCENARIO FORMAT WIDTH HEIGHT PADDING COUNT < pixels
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <clocale>
#include <cmath>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <iterator>
#include <map>
#include <mirage/mirage.hpp>

namespace {

using mirage::Format;

struct Input {
  Format format;
  int width, height, padding, count;
  std::string pixels;

  // The planes lie one after another, each row followed by `padding` bytes.
  mirage::Frame frame_in(std::string& copy) const {
    auto* luma = reinterpret_cast<std::uint8_t*>(copy.data());
    if (format != Format::nv12 && format != Format::i420) {
      const int channels = format == Format::bgr || format == Format::rgb ? 3 : 4;
      return mirage::Frame::packed(format, luma, width, height, width * channels + padding);
    }
    const int stride = (width + 1) / 2 * (format == Format::nv12 ? 2 : 1) + padding;
    auto* chroma = luma + (width + padding) * height;
    auto* last = chroma + stride * ((height + 1) / 2);
    return {format, width, height, {{{luma, width + padding}, {chroma, stride}, {last, stride}}}};
  }

  std::string protected_by(const mirage::Protector& protector) const {
    std::string copy = pixels;
    protector.protect(frame_in(copy));
    return copy;
  }
};

mirage::Options keyed() {
  mirage::Options options;
  options.key = "test";
  return options;
}

void print(const std::vector<mirage::Face>& faces) {
  for (const auto& face : faces) {
    std::cerr << face.top_left.x << ' ' << face.bottom_right.y << ' ' << face.landmarks[4].y << ' '
              << face.score << ' ' << face.cosine.value_or(NAN) << ' ' << face.weak << '\n';
  }
}

void protect(const Input& input) {
  std::string copy = input.pixels;
  print(mirage::Protector(keyed()).protect(input.frame_in(copy)));
  std::cout << copy;
}

// A frame that a player turns, stretches and splits into fields, at the thorough effort.
void as_shown(const Input& input) {
  std::string copy = input.pixels;
  mirage::Options options = keyed();
  options.effort = mirage::Effort::thorough;
  mirage::Frame frame = input.frame_in(copy);
  frame.rotation = 90;
  frame.pixel_aspect = 2;
  frame.scan = mirage::Scan::bottom_field_first;
  print(mirage::Protector(options).protect(frame));
  std::cout << copy;
}

// Python starts on a thread that then ends; Protectors come and go while one is shared.
void threads(const Input& input) {
  const auto shared = std::async(std::launch::async, [] { return mirage::Protector(keyed()); }).get();
  std::vector<std::future<std::string>> results;
  for (int i = 0; i < input.count; ++i) {
    results.push_back(std::async(std::launch::async, [&, i] {
      return input.protected_by(i % 2 ? shared : mirage::Protector(keyed()));
    }));
  }
  for (auto& result : results) std::cout << result.get();
}

void mistakes(const Input& input) {
  const auto report = [](const std::function<void()>& mistake) {
    try {
      mistake();
      std::cout << "accepted\n";
    } catch (const mirage::Error& error) {
      std::cout << error.what() << '\n';
    }
  };
  report([] { mirage::Protector({"no such engine", 1, {}}); });
  report([] { mirage::Protector({"", 0, {}}); });
  mirage::Protector protector;
  std::string copy = input.pixels;
  auto* data = input.frame_in(copy).planes[0].data;
  report([&] { protector.protect(mirage::Frame::packed(Format::bgr, nullptr, 8, 8, 24)); });
  report([&] { protector.protect(mirage::Frame::packed(Format::bgr, data, 8, 8, 23)); });
  report([&] { protector.protect(mirage::Frame::packed(Format::bgr, data, 0, 8, 24)); });
  report([&] { protector.protect(mirage::Frame::packed(Format::nv12, data, 8, 8, 8)); });
  mirage::Frame tilted = input.frame_in(copy), flat = tilted;
  tilted.rotation = 45;
  report([&] { protector.protect(tilted); });
  flat.pixel_aspect = 0;
  report([&] { protector.protect(flat); });
  const mirage::Protector heir = std::move(protector);
  report([&] { protector.stream(); });
}

void host_state(const Input& input) {
  const auto describe = [] {
    for (const int number : {SIGINT, SIGTERM, SIGPIPE, SIGXFSZ, SIGSEGV}) {
      struct sigaction action;
      sigaction(number, nullptr, &action);
      std::cout << reinterpret_cast<void*>(action.sa_handler) << ' ';
    }
    std::cout << std::setlocale(LC_ALL, nullptr) << '\n';
  };
  signal(SIGINT, SIG_DFL);
  describe();
  input.protected_by(mirage::Protector());
  describe();
}

// Prints resident megabytes after each tenth of the frames.
void memory(const Input& input) {
  mirage::Options options;
  options.threads = 1;
  auto stream = mirage::Protector(options).stream();  // it outlives its Protector
  for (int i = 1; i <= input.count; ++i) {
    std::string copy = input.pixels;
    if (stream.protect(input.frame_in(copy)).empty()) throw mirage::Error("The face was lost.");
    if (i % (input.count / 10) == 0) {
      double total = 0, resident = 0;
      std::ifstream("/proc/self/statm") >> total >> resident;
      std::cout << resident * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6 << '\n';
    }
  }
}

// Prints the milliseconds of each call.
void timing(const Input& input) {
  const mirage::Protector protector;
  std::string copy;
  for (int i = 0; i < input.count; ++i) {
    const auto started = std::chrono::steady_clock::now();
    copy = input.pixels;
    protector.protect(input.frame_in(copy));
    const auto taken = std::chrono::steady_clock::now() - started;
    std::cout << std::chrono::duration<double, std::milli>(taken).count() << '\n';
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 7) throw std::runtime_error("See the top of driver.cpp for the arguments.");
  const std::map<std::string, Format> formats{{"bgr", Format::bgr},   {"rgb", Format::rgb},
                                              {"bgra", Format::bgrx}, {"rgba", Format::rgbx},
                                              {"nv12", Format::nv12}, {"i420", Format::i420}};
  const std::map<std::string, void (*)(const Input&)> scenarios{
      {"protect", protect},       {"threads", threads}, {"mistakes", mistakes},
      {"host_state", host_state}, {"memory", memory},   {"timing", timing},
      {"as_shown", as_shown}};
  const auto number = [&](int index) { return std::stoi(arguments[index]); };
  scenarios.at(arguments[1])({formats.at(arguments[2]), number(3), number(4), number(5), number(6),
                              std::string(std::istreambuf_iterator<char>(std::cin), {})});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
