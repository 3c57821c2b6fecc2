#include "arrays.h"

#include <numeric>

namespace feedline {
namespace {

// Shuffled rows may lie anywhere in a mapped file, and a short one ends before the processor notices the
// pattern.
void prefetch_after(const Spans& spans, size_t row) {
  constexpr size_t kRowsAhead = 2, kMostPrefetched = 2048;
  if ((row += kRowsAhead) >= spans.count) return;
  for (size_t at = 0; at < std::min(spans.size(row), kMostPrefetched); at += kCacheLine) {
    __builtin_prefetch(spans.begin(row) + at);
  }
}

void pad_row(const uint8_t* from, const int64_t* shape, const int64_t* target, size_t rank, const Fill& fill,
             Writer& out) {
  size_t from_stride = fill.element_size(), to_stride = fill.element_size();
  bool same_inside = true;
  for (size_t inner = 1; inner < rank; ++inner) {
    from_stride *= shape[inner];
    to_stride *= target[inner];
    same_inside &= shape[inner] == target[inner];
  }
  const size_t kept = std::min(*shape, *target);
  if (same_inside) {
    out.copy(from, kept * to_stride);
  } else {
    for (size_t i = 0; i < kept && to_stride; ++i)
      pad_row(from + i * from_stride, shape + 1, target + 1, rank - 1, fill, out);
  }
  fill.write((*target - kept) * to_stride, out);
}

}  // namespace

Fill::Fill(const uint8_t* element, size_t size) : element_size_(size), copies_(size * (2048 / size + 1)) {
  for (size_t at = 0; at < copies_.size(); at += size) std::copy_n(element, size, &copies_[at]);
}

void Fill::write(size_t size, Writer& out) const {
  for (; size > copies_.size(); size -= copies_.size()) out.copy(copies_.data(), copies_.size());
  out.copy(copies_.data(), size);
}

Buffer<uint8_t> gather(const Spans& spans) {
  size_t total = 0;
  for (size_t i = 0; i < spans.count; ++i) total += spans.size(i);
  Buffer<uint8_t> bytes(total);
  Writer out(bytes.data(), total);
  for (size_t i = 0; i < spans.count; ++i) {
    prefetch_after(spans, i);
    out.copy(spans.begin(i), spans.size(i));
  }
  return bytes;
}

void pad(const Spans& rows, const int64_t* shapes, const int64_t* target, size_t rank, const Fill& fill,
         Writer& out) {
  for (size_t i = 0; i < rows.count; ++i) {
    prefetch_after(rows, i);
    pad_row(rows.begin(i), shapes + i * rank, target, rank, fill, out);
  }
}

Buffer<uint8_t> pack(const Spans& pieces, const int64_t* bounds, size_t rows, size_t row_bytes,
                     const Fill& fill) {
  Buffer<uint8_t> bytes(rows * row_bytes);
  Writer out(bytes.data(), bytes.size());
  for (size_t row = 0; row < rows; ++row) {
    size_t left = row_bytes;
    for (int64_t i = bounds[row]; i < bounds[row + 1]; left -= pieces.size(i++)) {
      prefetch_after(pieces, i);
      out.copy(pieces.begin(i), pieces.size(i));
    }
    fill.write(left, out);
  }
  return bytes;
}

Buffer<int32_t> number_pieces(const int64_t* sizes, const int64_t* bounds, size_t rows, size_t length,
                              bool by_position) {
  Buffer<int32_t> numbers(rows * length), one_row(rows ? length : 0);
  Writer out(reinterpret_cast<uint8_t*>(numbers.data()), numbers.size() * sizeof(int32_t));
  for (size_t row = 0; row < rows; ++row) {
    int32_t* to = one_row.data();
    for (int64_t i = bounds[row]; i < bounds[row + 1]; to += sizes[i++]) {
      if (by_position) {
        std::iota(to, to + sizes[i], 0);
      } else {
        std::fill_n(to, sizes[i], static_cast<int32_t>(i - bounds[row] + 1));
      }
    }
    std::fill(to, one_row.data() + length, 0);
    out.copy(reinterpret_cast<const uint8_t*>(one_row.data()), length * sizeof(int32_t));
  }
  return numbers;
}

}  // namespace feedline
