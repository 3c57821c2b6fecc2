#include <nanobind/stl/vector.h>

#include "convert.h"
#include "tar.h"

namespace feedline {
namespace {

// Names need not be UTF-8, so they cross as bytes.
nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::tuple find(SampleFinder& finder, Bytes data, size_t most, bool closes) {
  Samples found = without_gil([&] { return finder.find(data.data(), data.size(), most, closes); });
  return nb::make_tuple(to_numpy(found.bounds), static_cast<int>(found.stop), to_bytes(found.key),
                        to_bytes(found.closed_key), found.members, found.content_end, found.stop_at,
                        found.needed);
}

size_t find_header(Bytes data) {
  return without_gil([&] { return find_tar_header(data.data(), data.size()); });
}

nb::tuple split(Bytes data, Ints starts, Ints ends, std::vector<nb::bytes> extensions,
                std::vector<size_t> numbers, size_t count, bool refuses_others, bool dotted_keys) {
  require(numbers.size() == extensions.size() && count <= numbers.size(), "each column needs an extension");
  Columns columns{{}, numbers, count, refuses_others};
  for (size_t i = 0; i < numbers.size(); ++i) {
    require(numbers[i] < count, "there is no such column");
    columns.extensions.emplace_back(extensions[i].c_str(), extensions[i].size());
  }
  Members out =
      without_gil([&] { return split_samples(checked_spans(data, starts, ends), columns, dotted_keys); });
  return nb::make_tuple(to_numpy(out.keys), to_numpy(out.key_bounds), to_numpy(out.starts),
                        to_numpy(out.ends), static_cast<int>(out.fault), out.fault_row,
                        to_bytes(out.fault_extension));
}

nb::list list(Bytes data, bool dotted_keys) {
  nb::list members;
  for (const auto& [key, extension] : list_members(data.data(), data.size(), dotted_keys)) {
    members.append(nb::make_tuple(to_bytes(key), to_bytes(extension)));
  }
  return members;
}

}  // namespace

void bind_tar(nb::module_& module) {
  nb::class_<SampleFinder>(module, "SampleFinder").def(nb::init<bool>()).def("find", find);
  module.def("find_tar_header", find_header);
  module.def("split_samples", split);
  module.def("list_members", list);
}

}  // namespace feedline
