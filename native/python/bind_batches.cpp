// Makes all the batches of a chunk in one call. Batch `i` has the rows from bounds[i] to bounds[i + 1].
#include <vector>

#include "arrays.h"
#include "convert.h"

namespace feedline {
namespace {

using Shape = std::vector<intptr_t>;

// TensorFlow copies an array that is not aligned, and far more slowly than this does.
constexpr size_t kAlignment = 64, kAlignedFrom = 64 << 10;

size_t count_batches(const Ints& bounds, size_t rows) {
  require(bounds.size() > 0, "the bounds are empty");
  check_offsets(bounds, bounds.size() - 1, rows);
  return bounds.size() - 1;
}

nb::object stretch(const Values& values, size_t first, size_t size, const Shape& shape) {
  const uint8_t* start = values.bytes() + first * values.itemsize();
  const size_t bytes = size * values.itemsize();
  if (bytes < kAlignedFrom || reinterpret_cast<uintptr_t>(start) % kAlignment == 0 ||
      values.holds_objects()) {
    return values.view(first, shape.data(), shape.size());
  }
  void* copy = allocate(bytes);
  without_gil([&] { std::memcpy(copy, start, bytes); });
  return values.like(copy, shape.data(), shape.size());
}

nb::list cut(Values array, Ints bounds) {
  require(array.ndim() > 0, "the array has no rows");
  const size_t count = count_batches(bounds, array.shape(0));
  const size_t row = array.size() / std::max<size_t>(array.shape(0), 1);
  Shape shape(array.ndim());
  for (size_t axis = 1; axis < array.ndim(); ++axis) shape[axis] = array.shape(axis);
  nb::list batches;
  for (size_t i = 0; i < count; ++i) {
    shape[0] = bounds[i + 1] - bounds[i];
    batches.append(stretch(array, bounds[i] * row, shape[0] * row, shape));
  }
  return batches;
}

// The rows of a column of any shapes.
struct Rows {
  Rows(const Values& values, const Ints& offsets, const Ints& shapes, const Ints& bounds)
      : offsets(offsets.data()), shapes(shapes.data()), bounds(bounds.data()) {
    require(shapes.ndim() == 2 && offsets.size() == shapes.shape(0) + 1, "one shape a row is needed");
    rank = shapes.shape(1);
    batches = count_batches(bounds, shapes.shape(0));
    for (size_t i = 0; i < batches; ++i) {
      require(bounds[i] < bounds[i + 1] && 0 <= first(i) && first(i) <= first(i + 1) &&
                  static_cast<size_t>(first(i + 1)) <= values.size(),
              "a batch lies outside its values");
    }
  }

  int64_t first(size_t batch) const { return offsets[bounds[batch]]; }
  size_t size(size_t batch) const { return first(batch + 1) - first(batch); }
  const int64_t* shape(size_t row) const { return shapes + row * rank; }

  // `length`, and then that of the batch's first row from `axis` on.
  Shape shape_of(size_t batch, intptr_t length, size_t axis) const {
    Shape whole{length};
    whole.insert(whole.end(), shape(bounds[batch]) + axis, shape(bounds[batch]) + rank);
    size_t total = 1;
    for (intptr_t each : whole) {
      require(each >= 0 && !__builtin_mul_overflow(total, each, &total), "a shape is impossible");
    }
    require(total == size(batch), "the shapes do not fit their values");
    return whole;
  }

  // The first row that differs from its batch's first, from `axis` on; or -1.
  int64_t first_unlike(size_t axis) const {
    for (size_t i = 0; i < batches && axis < rank; ++i) {
      for (int64_t row = bounds[i] + 1; row < bounds[i + 1]; ++row) {
        for (size_t at = axis; at < rank; ++at) {
          if (shape(row)[at] != shape(bounds[i])[at]) return row;
        }
      }
    }
    return -1;
  }

  const int64_t *offsets, *shapes, *bounds;
  size_t rank, batches;
};

// The batches; or the first row whose shape is unlike that of its batch.
nb::object stack(Values values, Ints offsets, Ints shapes, Ints bounds) {
  const Rows rows(values, offsets, shapes, bounds);
  int64_t unlike = without_gil_if_long(shapes.size(), [&] { return rows.first_unlike(0); });
  if (unlike >= 0) return nb::int_(unlike);
  nb::list batches;
  for (size_t i = 0; i < rows.batches; ++i) {
    batches.append(
        stretch(values, rows.first(i), rows.size(i), rows.shape_of(i, bounds[i + 1] - bounds[i], 0)));
  }
  return batches;
}

// As `stack`, but the first axis may vary. Each batch is a `type`, with `values` and `offsets`.
nb::object ragged(nb::type_object type, Values values, Ints offsets, Ints shapes, Ints bounds) {
  const Rows rows(values, offsets, shapes, bounds);
  require(rows.rank > 0, "the rows have no axis");
  Buffer<int64_t> sums;
  int64_t unlike = without_gil_if_long(shapes.size(), [&] {
    int64_t* to = sums.extend(bounds[rows.batches] - bounds[0] + rows.batches);
    for (size_t i = 0; i < rows.batches; ++i) {
      uint64_t sum = 0;
      *to++ = 0;
      for (int64_t row = bounds[i]; row < bounds[i + 1]; ++row) *to++ = sum += *rows.shape(row);
    }
    return rows.first_unlike(1);
  });
  if (unlike >= 0) return nb::int_(unlike);
  const Ints all_sums = nb::cast<Ints>(to_numpy(sums));
  const nb::object values_name = nb::steal(PyUnicode_InternFromString("values"));
  const nb::object offsets_name = nb::steal(PyUnicode_InternFromString("offsets"));
  nb::list batches;
  for (size_t i = 0, at = 0; i < rows.batches; ++i) {
    const intptr_t count = bounds[i + 1] - bounds[i] + 1;
    const Shape shape = rows.shape_of(i, all_sums[at + count - 1], 1);
    nb::object batch = nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
    if (!batch) throw nb::python_error();
    nb::setattr(batch, values_name, values.view(rows.first(i), shape.data(), shape.size()));
    nb::setattr(batch, offsets_name, all_sums.view(at, &count, 1));
    batches.append(batch);
    at += count;
  }
  return batches;
}

// For each batch, the largest size on each axis.
nb::object longest(Ints shapes, Ints bounds) {
  require(shapes.ndim() == 2, "one shape a row is needed");
  const size_t count = count_batches(bounds, shapes.shape(0)), rank = shapes.shape(1);
  Buffer<int64_t> most(count * rank);
  without_gil_if_long(shapes.size(), [&] {
    for (size_t i = 0; i < count; ++i) {
      for (size_t axis = 0; axis < rank; ++axis) {
        int64_t size = 0;
        for (int64_t row = bounds[i]; row < bounds[i + 1]; ++row)
          size = std::max(size, shapes[row * rank + axis]);
        most[i * rank + axis] = size;
      }
    }
  });
  return to_matrix(most, count, rank);
}

// Row `i` begins at byte starts[i]. Each batch's rows get the shape in its row of `targets`, and the dtype of
// `fill`. Batches are views of one block, and each is aligned.
nb::list pad_batches(Bytes data, Ints starts, Ints shapes, Ints bounds, Ints targets, Values fill) {
  require(shapes.ndim() == 2 && targets.ndim() == 2 && shapes.shape(0) == starts.size() &&
              shapes.shape(1) == targets.shape(1) && targets.shape(1) > 0,
          "one shape a row is needed");
  require(fill.size() == 1 && fill.itemsize() && kAlignment % fill.itemsize() == 0 && !fill.holds_objects(),
          "the fill is not one number");
  const size_t count = count_batches(bounds, starts.size()), rank = targets.shape(1);
  require(count == targets.shape(0), "one target a batch is needed");
  auto bytes_of = [&](const int64_t* shape, size_t size) {
    for (size_t axis = 0; axis < rank; ++axis) {
      require(shape[axis] >= 0, "a size is impossible");
      if (__builtin_mul_overflow(size, shape[axis], &size) || size >> 56) throw std::bad_alloc();
    }
    return size;
  };
  std::vector<size_t> firsts{0};
  Buffer<uint8_t> block;
  without_gil([&] {
    Buffer<int64_t> ends(starts.size());
    for (size_t i = 0; i < starts.size(); ++i) {
      require(static_cast<size_t>(starts[i]) <= data.size(), "a row lies outside its data");
      ends[i] = starts[i] + bytes_of(&shapes[i * rank], fill.itemsize());
      require(static_cast<size_t>(ends[i]) <= data.size(), "a row lies outside its data");
    }
    for (size_t i = 0; i < count; ++i) {
      size_t size = bytes_of(&targets[i * rank], (bounds[i + 1] - bounds[i]) * fill.itemsize());
      firsts.push_back(firsts[i] + (size + kAlignment - 1) / kAlignment * kAlignment);
      if (firsts.back() >> 56) throw std::bad_alloc();
    }
    block.extend(firsts.back());
    const Fill padding(fill.bytes(), fill.itemsize());
    for (size_t i = 0; i < count; ++i) {
      const size_t at = bounds[i], rows = bounds[i + 1] - at;
      Writer out(block.data() + firsts[i], block.size());
      pad({data.data(), starts.data() + at, ends.data() + at, rows}, shapes.data() + at * rank,
          &targets[i * rank], rank, padding, out);
    }
  });
  const intptr_t size = firsts.back() / fill.itemsize();
  const Values all = nb::cast<Values>(fill.like(block.detach(), &size, 1));
  nb::list batches;
  Shape shape(1 + rank);
  for (size_t i = 0; i < count; ++i) {
    shape[0] = bounds[i + 1] - bounds[i];
    std::copy_n(&targets[i * rank], rank, shape.begin() + 1);
    batches.append(all.view(firsts[i] / fill.itemsize(), shape.data(), shape.size()));
  }
  return batches;
}

// A dict for each of so many rows, of the item at that place in each list.
nb::list dicts(nb::dict lists, size_t count) {
  std::vector<std::pair<nb::object, nb::list>> columns;
  nb::dict model;
  for (auto [name, items] : lists) {
    columns.emplace_back(nb::borrow(name), nb::cast<nb::list>(items));
    require(count == columns.back().second.size(), "the columns differ in length");
    model[name] = nb::none();
  }
  nb::list rows;
  for (size_t row = 0; row < count; ++row) {
    nb::object record = nb::steal(PyDict_Copy(model.ptr()));  // Which spares growing it key by key.
    if (!record) throw nb::python_error();
    for (const auto& [name, items] : columns) {
      if (PyDict_SetItem(record.ptr(), name.ptr(), PyList_GET_ITEM(items.ptr(), row)))
        throw nb::python_error();
    }
    rows.append(record);
  }
  return rows;
}

}  // namespace

void bind_batches(nb::module_& module) {
  module.def("cut", cut);
  module.def("stack", stack);
  module.def("ragged", ragged);
  module.def("longest", longest);
  module.def("pad", pad_batches);
  module.def("dicts", dicts);
}

}  // namespace feedline
