#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base64.h"
#include "convert.h"
#include "permutation.h"

namespace feedline {
namespace {

nb::object empty(size_t size) { return to_numpy(Buffer<uint8_t>(size)); }

nb::object gather_spans(Bytes data, Ints starts, Ints ends) {
  Spans spans = checked_spans(data, starts, ends);
  return to_numpy(without_gil([&] { return gather(spans); }));
}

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

nb::list split_strings(Bytes data, Ints starts, Ints ends, bool text) {
  Spans spans = checked_spans(data, starts, ends);
  nb::list strings;
  for (size_t i = 0; i < spans.count; ++i) {
    const char* begin = reinterpret_cast<const char*>(spans.begin(i));
    // File names need not be UTF-8. Text from data files is validated before it gets here.
    PyObject* string = text ? PyUnicode_DecodeUTF8(begin, spans.size(i), "surrogateescape")
                            : PyBytes_FromStringAndSize(begin, spans.size(i));
    if (!string) throw nb::python_error();
    strings.append(nb::steal(string));
  }
  return strings;
}

// Batch `i` has the rows from bounds[i] to bounds[i + 1]. All are made at once, since taking the GIL back
// after each one costs as much as a small batch does.
nb::list pad_batches(Bytes data, Ints starts, Ints ends, Ints shapes, Ints bounds,
                     std::vector<std::vector<int64_t>> targets, nb::bytes fill) {
  Spans rows = checked_spans(data, starts, ends);
  std::string element(fill.c_str(), fill.size());
  size_t rank = targets.empty() ? 0 : targets[0].size();
  require(rank && !element.empty() && shapes.size() == rows.count * rank, "one shape a row is needed");
  check_offsets(bounds, targets.size(), rows.count);
  for (const auto& target : targets) {
    require(target.size() == rank && *std::min_element(target.begin(), target.end()) >= 0,
            "a size is impossible");
  }
  for (size_t i = 0; i < rows.count; ++i) {
    size_t size = element.size();
    for (size_t axis = 0; axis < rank; ++axis) {
      require(!__builtin_mul_overflow(size, shapes.data()[i * rank + axis], &size), "a shape is impossible");
    }
    require(size == rows.size(i), "a shape does not fit its row");
  }
  auto batches = without_gil([&] {
    std::vector<Buffer<uint8_t>> made;
    for (const int64_t* at = bounds.data(); made.size() < targets.size(); ++at) {
      Spans own{rows.data, rows.starts + at[0], rows.ends + at[0], static_cast<size_t>(at[1] - at[0])};
      made.push_back(pad(own, shapes.data() + at[0] * rank, targets[made.size()], element));
    }
    return made;
  });
  nb::list arrays;
  for (auto& batch : batches) arrays.append(to_numpy(batch));
  return arrays;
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
  return to_numpy(without_gil([&] { return pack(pieces, bounds.data(), rows, row_bytes, element); }));
}

nb::object number(Ints sizes, Ints bounds, size_t length, bool by_position) {
  require(length >> 31 == 0, "a row is too long");
  auto size_of = [&](int64_t i) { return static_cast<size_t>(sizes.data()[i]); };
  size_t rows = check_rows(bounds, sizes.size(), length, size_of);
  return to_numpy(
      without_gil([&] { return number_pieces(sizes.data(), bounds.data(), rows, length, by_position); }));
}

nb::object permute_positions(Ints positions, In<uint64_t> epochs, uint64_t size, uint64_t seed) {
  size_t count = positions.size();
  auto inside = [&](int64_t position) { return static_cast<uint64_t>(position) < size; };
  require(epochs.size() == count && std::all_of(positions.data(), positions.data() + count, inside),
          "a position lies outside the permutation");
  Buffer<int64_t> out(count);
  without_gil([&] { permute(positions.data(), epochs.data(), count, size, seed, out.data()); });
  return to_numpy(out);
}

}  // namespace

void bind_arrays(nb::module_& module) {
  module.def("empty", empty);
  module.def("gather", gather_spans);
  module.def("split_strings", split_strings);
  module.def("decode_base64", from_base64);
  module.def("extract_base64", from_json);
  module.def("pad", pad_batches);
  module.def("pack", pack_rows);
  module.def("number_pieces", number);
  module.def("permute", permute_positions);
}

}  // namespace feedline
