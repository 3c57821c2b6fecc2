// Moves the bytes of rows whose sizes differ.
#pragma once

#include <string>
#include <vector>

#include "buffer.h"

namespace feedline {

// The spans, one after another.
Buffer<uint8_t> gather(const Spans& spans);

// Gives each row the target shape: what lies beyond is cut, and what is missing is filled.
// `shapes` has target.size() numbers a row, and `fill` is one element.
void pad(const Spans& rows, const int64_t* shapes, const std::vector<int64_t>& target,
         const std::string& fill, uint8_t* to);

// Row r has the pieces from bounds[r] to bounds[r + 1], which must fit, and then copies of `fill`.
Buffer<uint8_t> pack(const Spans& pieces, const int64_t* bounds, size_t rows, size_t row_bytes,
                     const std::string& fill);

// For each place in such rows: its piece's number in the row, from 1; or its own in the piece. 0 in padding.
Buffer<int32_t> number_pieces(const int64_t* sizes, const int64_t* bounds, size_t rows, size_t length,
                              bool by_position);

}  // namespace feedline
