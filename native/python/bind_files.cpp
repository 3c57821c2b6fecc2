#include "convert.h"
#include "files.h"

namespace feedline {
namespace {

nb::tuple to_python(FileBytes read) {
  return nb::make_tuple(to_numpy(read.data), to_numpy(read.starts), to_numpy(read.ends), read.fault,
                        read.fault_row);
}

nb::tuple whole_files(Bytes data, Ints starts, Ints ends, size_t header, size_t limit) {
  Spans paths = checked_spans(data, starts, ends);
  FileBytes headers, bodies = without_gil([&] { return read_files(paths, header, limit, headers); });
  return nb::make_tuple(to_python(std::move(headers)), to_python(std::move(bodies)));
}

nb::tuple file_ranges(Bytes data, Ints starts, Ints ends, Ints stamps, Ints files, Ints offsets, Ints sizes) {
  Spans paths = checked_spans(data, starts, ends);
  Ranges ranges{files.data(), offsets.data(), sizes.data(), files.size()};
  require(stamps.size() == 3 * paths.count && offsets.size() == ranges.count && sizes.size() == ranges.count,
          "arrays differ in length");
  for (size_t i = 0; i < ranges.count; ++i) {
    require(static_cast<size_t>(ranges.files[i]) < paths.count && ranges.sizes[i] >= 0,
            "a range is impossible");
  }
  const Stamp* expected = reinterpret_cast<const Stamp*>(stamps.data());
  return to_python(without_gil([&] { return read_ranges(paths, expected, ranges); }));
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("read_files", whole_files);
  module.def("read_ranges", file_ranges);
}

}  // namespace feedline
