#include <nanobind/stl/string.h>

#include "arrays.h"
#include "base64.h"
#include "convert.h"

namespace feedline {
namespace {

nb::object empty(size_t size) { return to_numpy(Buffer<uint8_t>(size)); }

nb::tuple from_base64(Bytes data, Ints starts, Ints ends) {
  Spans texts = checked_spans(data, starts, ends);
  DecodedBase64 decoded = without_gil([&] { return decode_base64(texts); });
  return nb::make_tuple(to_numpy(decoded.data), to_numpy(decoded.sizes));
}

nb::tuple from_json(nb::bytes json, std::string key) {
  std::string rest;
  const uint8_t* data = static_cast<const uint8_t*>(json.data());
  size_t size = json.size();
  auto extract = [&] { return extract_base64(data, size, key, rest); };
  // For a small request, taking the GIL back from a model's thread would cost more than the work.
  DecodedBase64 decoded = size < (128 << 10) ? extract() : without_gil(extract);
  return nb::make_tuple(nb::bytes(rest.data(), rest.size()), to_numpy(decoded.data), to_numpy(decoded.sizes));
}

// Returns the number of rows.
template <class SizeOf>
size_t check_rows(const Ints& bounds, size_t pieces, size_t room, SizeOf size_of) {
  require(bounds.size() > 0, "the bounds are empty");
  size_t rows = bounds.size() - 1, total;
  check_offsets(bounds, rows, pieces);
  require(!__builtin_mul_overflow(rows, room, &total) && total >> 56 == 0, "the rows are too large");
  for (size_t row = 0; row < rows; ++row) {
    size_t left = room;
    for (int64_t i = bounds.data()[row]; i < bounds.data()[row + 1]; ++i) {
      require(size_of(i) <= left, "the pieces do not fit their row");
      left -= size_of(i);
    }
  }
  return rows;
}

nb::object pack_rows(Bytes data, Ints starts, Ints ends, Ints bounds, size_t row_bytes, nb::bytes fill) {
  Spans pieces = checked_spans(data, starts, ends);
  std::string element(fill.c_str(), fill.size());
  require(!element.empty() && row_bytes % element.size() == 0, "a row is not whole elements");
  size_t rows = check_rows(bounds, pieces.count, row_bytes, [&](int64_t i) {
    require(pieces.size(i) % element.size() == 0, "a piece is not whole elements");
    return pieces.size(i);
  });
  const Fill padding(static_cast<const uint8_t*>(fill.data()), fill.size());
  return to_numpy(without_gil([&] { return pack(pieces, bounds.data(), rows, row_bytes, padding); }));
}

nb::object number(Ints sizes, Ints bounds, size_t length, bool by_position) {
  require(length >> 31 == 0, "a row is too long");
  auto size_of = [&](int64_t i) { return static_cast<size_t>(sizes.data()[i]); };
  size_t rows = check_rows(bounds, sizes.size(), length, size_of);
  return to_numpy(
      without_gil([&] { return number_pieces(sizes.data(), bounds.data(), rows, length, by_position); }));
}

}  // namespace

void bind_arrays(nb::module_& module) {
  module.def("empty", empty);
  module.def("decode_base64", from_base64);
  module.def("extract_base64", from_json);
  module.def("pack", pack_rows);
  module.def("number_pieces", number);
}

}  // namespace feedline
