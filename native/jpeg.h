// Decodes a box of a baseline colour JPEG, to the same values as libjpeg-turbo.
//
// No packaged binding of that library decodes a part of a file and still checks all of it. This reads all the
// code, but makes pixels only for the box. It takes just the commonest files, and nothing that libjpeg-turbo
// would warn of.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

struct Box {
  size_t top, left, bottom, right;
};

// `out` is RGB of the file's size, of which only the box is written. If it returns false, ask the library.
bool decode_jpeg(const uint8_t* file, size_t size, size_t height, size_t width, const Box& box, uint8_t* out);

}  // namespace feedline
