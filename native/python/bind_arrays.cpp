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
  DecodedBase64 decoded = without_gil([&] { return extract_base64(data, size, key, rest); });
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

nb::object pad_rows(Bytes data, Ints starts, Ints ends, Ints shapes, std::vector<int64_t> target,
                    nb::bytes fill) {
  Spans rows = checked_spans(data, starts, ends);
  std::string element(fill.c_str(), fill.size());
  size_t rank = target.size();
  require(rank && !element.empty() && shapes.size() == rows.count * rank, "one shape a row is needed");
  require(*std::min_element(target.begin(), target.end()) >= 0, "a size is negative");
  for (size_t i = 0; i < rows.count; ++i) {
    size_t size = element.size();
    for (size_t axis = 0; axis < rank; ++axis) {
      require(!__builtin_mul_overflow(size, shapes.data()[i * rank + axis], &size), "a shape is impossible");
    }
    require(size == rows.size(i), "a shape does not fit its row");
  }
  return to_numpy(without_gil([&] { return pad(rows, shapes.data(), target, element); }));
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
  module.def("pad", pad_rows);
  module.def("permute", permute_positions);
}

}  // namespace feedline
