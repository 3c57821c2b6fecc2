// Crops, resizes, mirrors and warps one image.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

enum class Method { kNearest, kBilinear, kBicubic };

struct Pixels {
  const uint8_t* data;
  size_t height, width, channels;
  size_t value_size;  // With a filter: 1 for uint8, and 4 for float32. Otherwise any.
  const uint8_t* readable_end;
};

// On one axis: `size` pixels from `start` on are resized to `scaled`. Of those, `length` from `offset` on are
// kept, with zeros where there are none, and then perhaps reversed.
struct Axis {
  int64_t start, size, scaled, offset, length, flipped;
};

// What becomes of uint8 pixels as they are written.
struct Finish {
  const float *mean, *deviation;  // For each channel. With them, the result is float32.
  bool is_planar;
};

// The filters are Pillow's, so they are widened to shrink an image.
void view_image(const Pixels& image, const Axis& rows, const Axis& columns, Method method,
                const Finish& finish, uint8_t* out);

// The 2 x 3 matrix leads from a place (x, y) in the result to one in the image, whose size it has.
// `fill` is the pixel for what lies outside. Bicubic is not offered.
void warp_image(const Pixels& image, const double* matrix, Method method, const uint8_t* fill, uint8_t* out);

}  // namespace feedline
