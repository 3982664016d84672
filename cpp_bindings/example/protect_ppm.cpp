// Protects a binary PPM picture without comments: protect_ppm < in.ppm > out.ppm
#include <iostream>
#include <mirage/mirage.hpp>

int main() try {
  std::string magic;
  int width = 0, height = 0, peak = 0;
  (std::cin >> magic >> width >> height >> peak).get();
  if (magic != "P6" || width <= 0 || height <= 0 || peak != 255) {
    throw std::runtime_error("Expected an 8-bit binary PPM.");
  }
  std::string pixels(std::size_t{3} * width * height, '\0');
  if (!std::cin.read(pixels.data(), pixels.size())) throw std::runtime_error("It is cut short.");

  const mirage::Protector protector;
  auto* data = reinterpret_cast<std::uint8_t*>(pixels.data());
  const auto faces =
      protector.protect(mirage::Frame::packed(mirage::Format::rgb, data, width, height, 3L * width));
  if (faces.empty()) throw std::runtime_error("No face was found.");

  std::cout << "P6 " << width << ' ' << height << " 255\n" << pixels;
  std::cerr << "Faces altered: " << faces.size() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
