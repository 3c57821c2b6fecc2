// NumPy arrays as arguments and results, through NumPy's own C interface.
//
// A kernel leaves the processor's caches full of data, so whatever runs next starts cold, and holds the GIL
// for as long as it takes to fetch its code. nanobind's arrays go through DLPack and Python calls, which took
// about 80 µs a call in that state.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <type_traits>
#include <utility>

namespace feedline {

namespace nb = nanobind;

enum class Dtype { kUint8, kInt32, kInt64, kUint64, kFloat32, kFloat64, kAny };

template <class T>
constexpr Dtype kDtypeOf = std::is_same_v<T, uint8_t>    ? Dtype::kUint8
                           : std::is_same_v<T, int32_t>  ? Dtype::kInt32
                           : std::is_same_v<T, int64_t>  ? Dtype::kInt64
                           : std::is_same_v<T, uint64_t> ? Dtype::kUint64
                           : std::is_same_v<T, float>    ? Dtype::kFloat32
                           : std::is_same_v<T, double>   ? Dtype::kFloat64
                                                         : Dtype::kAny;

// A C-contiguous array of any dtype, which it keeps alive.
class AnyArray {
 public:
  // If `converts`, a copy stands in for an array of another dtype or order.
  bool take(nb::handle given, Dtype dtype, bool converts, bool must_be_writable) noexcept;

  const nb::object& object() const { return array_; }
  size_t ndim() const { return ndim_; }
  size_t shape(size_t axis) const { return shape_[axis]; }
  size_t size() const { return size_; }
  size_t itemsize() const { return itemsize_; }
  size_t nbytes() const { return size_ * itemsize_; }
  uint8_t* bytes() const { return bytes_; }
  bool holds_objects() const;

  // Of its dtype. The caller has checked that this much lies within it.
  nb::object view(size_t first, const intptr_t* shape, size_t ndim) const;
  // Likewise, over memory from `allocate`, which the result then owns.
  nb::object like(void* memory, const intptr_t* shape, size_t ndim) const;

 private:
  nb::object array_;
  uint8_t* bytes_ = nullptr;
  const intptr_t* shape_ = nullptr;
  size_t ndim_ = 0, size_ = 0, itemsize_ = 0;
};

// With a const `T` it is only read, and may be a converted copy.
template <class T>
class Array : public AnyArray {
 public:
  T* data() const { return reinterpret_cast<T*>(bytes()); }
  T& operator[](size_t i) const { return data()[i]; }
};

// An array over memory from `allocate`. That is recycled when the last view of it dies.
nb::object owning_array(void* memory, const intptr_t* shape, size_t ndim, Dtype dtype);

// A flat array, and its items. They are null, and the caller gives each a reference.
std::pair<nb::object, PyObject**> new_object_array(size_t size);

void import_numpy();

}  // namespace feedline

template <class T>
struct nanobind::detail::type_caster<feedline::Array<T>> {
  NB_TYPE_CASTER(feedline::Array<T>, const_name("numpy.ndarray"))

  bool from_python(handle given, uint8_t flags, cleanup_list*) noexcept {
    constexpr bool kIsRead = std::is_const_v<T>;
    bool converts = kIsRead && (flags & static_cast<uint8_t>(cast_flags::convert));
    return value.take(given, feedline::kDtypeOf<std::remove_const_t<T>>, converts, !kIsRead);
  }
};
