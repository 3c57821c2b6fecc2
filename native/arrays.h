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
Buffer<uint8_t> pad(const Spans& rows, const int64_t* shapes, const std::vector<int64_t>& target,
                    const std::string& fill);

}  // namespace feedline
