// Writes a result from its start to its end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace feedline {

constexpr size_t kCacheLine = 64;

// A large result would be gone from the caches before it is read, and would push all else out of them. So its
// lines go straight to memory, which also spares reading them first.
class Writer {
 public:
  // `to` is aligned to a line. `total` is the size of the result, of which this may be a part.
  Writer(uint8_t* to, size_t total) : to_(to), streams_(total >= kStreamedFrom) {}
  Writer(const Writer&) = delete;
  ~Writer() {
    std::copy_n(held_, size_, to_);
#ifdef __SSE2__
    if (streams_) _mm_sfence();
#endif
  }

  void copy(const uint8_t* from, size_t size) {
    if (!streams_) {
      to_ = std::copy_n(from, size, to_);
      return;
    }
    if (size_) {
      const size_t part = std::min(size, kCacheLine - size_);
      std::copy_n(from, part, held_ + size_);
      from += part, size -= part;
      if ((size_ += part) < kCacheLine) return;
      put_line(held_);
    }
    for (; size >= kCacheLine; from += kCacheLine, size -= kCacheLine) put_line(from);
    std::copy_n(from, size_ = size, held_);
  }

 private:
#ifdef __SSE2__
  static constexpr size_t kStreamedFrom = 4 << 20;

  void put_line(const uint8_t* line) {
    for (size_t i = 0; i < kCacheLine; i += sizeof(__m128i)) {
      __m128i part = _mm_loadu_si128(reinterpret_cast<const __m128i*>(line + i));
      _mm_stream_si128(reinterpret_cast<__m128i*>(to_ + i), part);
    }
    to_ += kCacheLine;
  }
#else
  static constexpr size_t kStreamedFrom = SIZE_MAX;

  void put_line(const uint8_t* line) { to_ = std::copy_n(line, kCacheLine, to_); }
#endif

  uint8_t* to_;
  const bool streams_;
  uint8_t held_[kCacheLine];  // The start of a line that is not yet whole.
  size_t size_ = 0;
};

}  // namespace feedline
