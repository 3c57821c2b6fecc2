#include "arrays.h"

#include <numeric>

namespace feedline {
namespace {

uint8_t* fill_with(const std::string& element, uint8_t* to, size_t size) {
  if (element.find_first_not_of(element[0]) == std::string::npos) {
    std::memset(to, element[0], size);
  } else if (size) {
    std::memcpy(to, element.data(), element.size());
    for (size_t done = element.size(); done < size; done *= 2) {
      std::memcpy(to + done, to, std::min(done, size - done));
    }
  }
  return to + size;
}

// Shuffled rows may lie anywhere in a mapped file, and a short one ends before the processor notices the
// pattern.
constexpr size_t kRowsAhead = 2, kMostPrefetched = 2048, kCacheLine = 64;

void prefetch(const uint8_t* row, size_t size) {
  for (size_t at = 0; at < std::min(size, kMostPrefetched); at += kCacheLine) __builtin_prefetch(row + at);
}

class Padder {
 public:
  Padder(const std::vector<int64_t>& target, const std::string& fill) : target_(target), fill_(fill) {}

  uint8_t* copy(const uint8_t* from, const int64_t* shape, size_t axis, uint8_t* to) const {
    size_t from_stride = fill_.size(), to_stride = fill_.size();
    bool same_inside = true;
    for (size_t inner = axis + 1; inner < target_.size(); ++inner) {
      from_stride *= shape[inner];
      to_stride *= target_[inner];
      same_inside &= shape[inner] == target_[inner];
    }
    size_t kept = std::min(shape[axis], target_[axis]);
    if (same_inside) {
      if (kept && to_stride) std::memcpy(to, from, kept * to_stride);
      to += kept * to_stride;
    } else {
      for (size_t i = 0; i < kept; ++i) to = copy(from + i * from_stride, shape, axis + 1, to);
    }
    return fill_with(fill_, to, (target_[axis] - kept) * to_stride);
  }

 private:
  const std::vector<int64_t>& target_;
  const std::string& fill_;
};

}  // namespace

Buffer<uint8_t> gather(const Spans& spans) {
  size_t total = 0;
  for (size_t i = 0; i < spans.count; ++i) total += spans.size(i);
  Buffer<uint8_t> out(total);
  uint8_t* to = out.data();
  for (size_t i = 0; i < spans.count; ++i) to = std::copy(spans.begin(i), spans.end(i), to);
  return out;
}

void pad(const Spans& rows, const int64_t* shapes, const std::vector<int64_t>& target,
         const std::string& fill, uint8_t* to) {
  Padder padder(target, fill);
  for (size_t i = 0; i < rows.count; ++i) {
    if (i + kRowsAhead < rows.count) prefetch(rows.begin(i + kRowsAhead), rows.size(i + kRowsAhead));
    to = padder.copy(rows.begin(i), shapes + i * target.size(), 0, to);
  }
}

Buffer<uint8_t> pack(const Spans& pieces, const int64_t* bounds, size_t rows, size_t row_bytes,
                     const std::string& fill) {
  Buffer<uint8_t> out(rows * row_bytes);
  uint8_t* to = out.data();
  for (size_t row = 0; row < rows; ++row) {
    uint8_t* end = to + row_bytes;
    for (int64_t i = bounds[row]; i < bounds[row + 1]; ++i)
      to = std::copy(pieces.begin(i), pieces.end(i), to);
    to = fill_with(fill, to, end - to);
  }
  return out;
}

Buffer<int32_t> number_pieces(const int64_t* sizes, const int64_t* bounds, size_t rows, size_t length,
                              bool by_position) {
  Buffer<int32_t> out(rows * length);
  int32_t* to = out.data();
  for (size_t row = 0; row < rows; ++row) {
    int32_t* end = to + length;
    for (int64_t i = bounds[row]; i < bounds[row + 1]; to += sizes[i++]) {
      if (by_position) {
        std::iota(to, to + sizes[i], 0);
      } else {
        std::fill_n(to, sizes[i], static_cast<int32_t>(i - bounds[row] + 1));
      }
    }
    to = std::fill_n(to, end - to, 0);
  }
  return out;
}

}  // namespace feedline
