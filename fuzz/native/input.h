#pragma once

#include <cstdlib>

#include "buffer.h"

namespace feedline {

// The input several times over, so that what a parser remembers of one record meets the next. The last copy
// is cut short, and ends where the memory does.
class Copies {
 public:
  Copies(const uint8_t* data, size_t size) {
    size_t sizes[] = {size, size, size - (size ? data[size - 1] % 4 % size : 0)};
    bytes_.room(sizes[0] + sizes[1] + sizes[2]);
    for (size_t each : sizes) {
      starts_.push(bytes_.size());
      std::copy(data, data + each, bytes_.extend(each));
      ends_.push(bytes_.size());
    }
  }

  Spans spans() const { return {bytes_.data(), starts_.data(), ends_.data(), starts_.size()}; }
  size_t size() const { return bytes_.size(); }

 private:
  Buffer<uint8_t> bytes_;
  Buffer<int64_t> starts_, ends_;
};

inline void expect(bool condition) {
  if (!condition) std::abort();
}

}  // namespace feedline
