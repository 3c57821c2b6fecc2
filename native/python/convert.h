// What the bindings share. They check every index that a kernel will trust, and release the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <stdexcept>
#include <type_traits>

#include "buffer.h"

namespace feedline {

namespace nb = nanobind;

template <class T>
using In = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
using Bytes = In<uint8_t>;
using Ints = In<int64_t>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Work>
auto without_gil(Work work) {
  nb::gil_scoped_release released;
  return work();
}

// Hands the memory to NumPy, as a flat array of `As`. It is recycled when the last view of it dies.
template <class As, class T>
nb::object to_numpy_as(Buffer<T>& buffer) {
  size_t size = buffer.size() * sizeof(T) / sizeof(As);
  T* data = buffer.detach();
  nb::capsule owner(data, release);
  nb::object array = nb::ndarray<nb::numpy, As>(data, {size}, owner).cast();
  // NumPy would take them for `longlong`, which prints otherwise, and whose scalars are no `np.int64`.
  if constexpr (std::is_same_v<As, int64_t>) return array.attr("view")("int64");
  return array;
}

template <class T>
nb::object to_numpy(Buffer<T>& buffer) {
  return to_numpy_as<T>(buffer);
}

template <class T>
nb::object to_numpy(Buffer<T>&& buffer) {
  return to_numpy_as<T>(buffer);
}

// Each span must have `before` and `after` more bytes around it.
inline Spans checked_spans(const Bytes& data, const Ints& starts, const Ints& ends, int64_t before = 0,
                           int64_t after = 0) {
  require(starts.size() == ends.size(), "starts and ends differ in number");
  Spans spans{data.data(), starts.data(), ends.data(), starts.size()};
  int64_t last = static_cast<int64_t>(data.size()) - after;
  bool inside = true;
  for (size_t i = 0; i < spans.count; ++i) {
    inside &= (before <= spans.starts[i]) & (spans.starts[i] <= spans.ends[i]) & (spans.ends[i] <= last);
  }
  require(inside, "a span lies outside its data");
  return spans;
}

inline void check_offsets(const Ints& offsets, size_t rows, size_t values) {
  const int64_t* at = offsets.data();
  require(offsets.size() == rows + 1 && at[0] >= 0 && std::is_sorted(at, at + rows + 1) &&
              static_cast<size_t>(at[rows]) <= values,
          "offsets do not fit their values");
}

void bind_arrays(nb::module_& module);
void bind_audio(nb::module_& module);
void bind_files(nb::module_& module);
void bind_images(nb::module_& module);
void bind_records(nb::module_& module);
void bind_tar(nb::module_& module);
void bind_values(nb::module_& module);

}  // namespace feedline
