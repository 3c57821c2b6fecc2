// Moves the bytes of rows whose sizes differ.
#pragma once

#include <vector>

#include "buffer.h"
#include "writer.h"

namespace feedline {

// The element with which rows are padded.
class Fill {
 public:
  Fill(const uint8_t* element, size_t size);

  size_t element_size() const { return element_size_; }
  void write(size_t size, Writer& out) const;  // In bytes.

 private:
  size_t element_size_;
  std::vector<uint8_t> copies_;
};

// The spans, one after another.
Buffer<uint8_t> gather(const Spans& spans);

// Gives each row the target shape: what lies beyond is cut, and what is missing is filled.
// `target` has `rank` numbers, and so has each row in `shapes`.
void pad(const Spans& rows, const int64_t* shapes, const int64_t* target, size_t rank, const Fill& fill,
         Writer& out);

// Row r has the pieces from bounds[r] to bounds[r + 1], which must fit, and then copies of `fill`.
Buffer<uint8_t> pack(const Spans& pieces, const int64_t* bounds, size_t rows, size_t row_bytes,
                     const Fill& fill);

// For each place in such rows: its piece's number in the row, from 1; or its own in the piece. 0 in padding.
Buffer<int32_t> number_pieces(const int64_t* sizes, const int64_t* bounds, size_t rows, size_t length,
                              bool by_position);

}  // namespace feedline
