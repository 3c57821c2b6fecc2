// Finds where shuffled rows lie, so that their values are copied only once, into a batch.
#include <vector>

#include "arrays.h"
#include "convert.h"

namespace feedline {
namespace {

bool is_below(int64_t number, size_t count) { return static_cast<size_t>(number) < count; }

// Of each of these rows, `sizes` entries of the first axis from `starts` on: the bytes at which they begin
// and end, and their shape. Row `r` begins at `firsts[r] * unit`. One size may stand for all.
nb::tuple stretches(Ints firsts, uint64_t unit, Ints shapes, uint64_t itemsize, Ints rows, Ints starts,
                    Ints sizes) {
  const size_t count = rows.size();
  require(shapes.ndim() == 2 && shapes.shape(1) && shapes.shape(0) <= firsts.size(),
          "one shape a row is needed");
  require(starts.size() == count && (sizes.size() == count || sizes.size() == 1), "arrays differ in length");
  const size_t rank = shapes.shape(1);
  Buffer<int64_t> begins(count), ends(count), own(count * rank);
  without_gil_if_long(4 * count, [&] {
    for (size_t i = 0; i < count; ++i) {
      require(is_below(rows[i], shapes.shape(0)), "there is no such row");
      uint64_t entry = itemsize;
      for (size_t axis = 1; axis < rank; ++axis) {
        own[i * rank + axis] = shapes[rows[i] * rank + axis];
        entry *= own[i * rank + axis];
      }
      own[i * rank] = sizes[sizes.size() == 1 ? 0 : i];
      begins[i] = firsts[rows[i]] * unit + starts[i] * entry;
      ends[i] = begins[i] + own[i * rank] * entry;
    }
  });
  return nb::make_tuple(to_numpy(begins), to_numpy(ends), to_matrix(own, count, rank));
}

// Row `within[i]` of the table that begins at byte `tables[parts[i]]`, for rows of `size` bytes.
nb::object table_rows(Bytes data, Ints tables, Ints parts, Ints within, uint64_t size) {
  const size_t count = parts.size();
  require(within.size() == count, "arrays differ in length");
  return to_numpy(without_gil_if_long(count * (8 + size / 16), [&] {
    Buffer<int64_t> starts(count), ends(count);
    for (size_t i = 0; i < count; ++i) {
      require(is_below(parts[i], tables.size()), "there is no such table");
      const uint64_t start = tables[parts[i]] + within[i] * size;
      require(start <= data.size() && size <= data.size() - start, "a row lies outside its data");
      starts[i] = start, ends[i] = start + size;
    }
    return gather({data.data(), starts.data(), ends.data(), count});
  }));
}

// One chunk of an Arrow column of lists. Places are bytes, in the memory of all offsets and of all values.
struct ListChunk {
  int64_t shift, offsets_at, offsets_size;
  int64_t items, items_shift, values_at, values_size;
};

// Whether `count` items lie within `size` bytes, after `shift` others. A damaged file may give any numbers.
bool lie_within(int64_t count, int64_t shift, int64_t itemsize, int64_t size) {
  int64_t end;
  return count >= 0 && shift >= 0 && !__builtin_add_overflow(count, shift, &end) &&
         !__builtin_mul_overflow(end, itemsize, &end) && end <= size;
}

// The bytes at which these lists begin and end, and their shapes. None if an offset points outside its data.
nb::object arrow_lists(Bytes offsets, int64_t width, int64_t itemsize, Ints table, Ints chunks, Ints within) {
  const size_t count = chunks.size(), known = table.nbytes() / sizeof(ListChunk);
  require(within.size() == count && (width == 4 || width == 8) && itemsize > 0, "these are no lists");
  Buffer<int64_t> begins(count), ends(count), sizes(count);
  bool are_sound = without_gil_if_long(16 * count, [&] {
    for (size_t i = 0; i < count; ++i) {
      if (!is_below(chunks[i], known)) return false;
      const ListChunk& chunk = reinterpret_cast<const ListChunk*>(table.data())[chunks[i]];
      if (!lie_within(within[i], chunk.shift, width, chunk.offsets_size - 2 * width)) return false;
      const int64_t place = chunk.offsets_at + (within[i] + chunk.shift) * width;
      if (!lie_within(2 * width, place, 1, offsets.size())) return false;
      const uint8_t* at = offsets.data() + place;
      const int64_t first = width == 4 ? load<int32_t>(at) : load<int64_t>(at);
      const int64_t last = width == 4 ? load<int32_t>(at + 4) : load<int64_t>(at + 8);
      if (first < 0 || last < first || last > chunk.items ||
          !lie_within(last, chunk.items_shift, itemsize, chunk.values_size)) {
        return false;
      }
      sizes[i] = last - first;
      begins[i] = chunk.values_at + (first + chunk.items_shift) * itemsize;
      ends[i] = begins[i] + sizes[i] * itemsize;
    }
    return true;
  });
  if (!are_sound) return nb::none();
  return nb::make_tuple(to_numpy(begins), to_numpy(ends), to_matrix(sizes, count, 1));
}

// `times` records of one size in each row of a pattern. They are dealt out from rank `first_rank` on.
struct Entry {
  int64_t size, times, first_rank;
};

// For packed rows, each given by its pattern and its number in that: the records' ranks and sizes, and each
// row's bounds among them.
nb::tuple ranks_in_rows(Ints first_entries, Ints table, Ints patterns, Ints repeats) {
  require(patterns.size() == repeats.size() && first_entries.size() > 0, "arrays differ in length");
  const Entry* entries = reinterpret_cast<const Entry*>(table.data());
  Buffer<int64_t> ranks, sizes, bounds;
  without_gil_if_long(32 * patterns.size(), [&] {
    bounds.push(0);
    for (size_t i = 0; i < patterns.size(); ++i) {
      require(is_below(patterns[i], first_entries.size() - 1), "there is no such pattern");
      for (int64_t at = first_entries[patterns[i]]; at < first_entries[patterns[i] + 1]; ++at) {
        require(is_below(at, table.nbytes() / sizeof(Entry)), "there is no such entry");
        for (int64_t k = 0; k < entries[at].times; ++k) {
          ranks.push(entries[at].first_rank + repeats[i] * entries[at].times + k);
          sizes.push(entries[at].size);
        }
      }
      bounds.push(ranks.size());
    }
  });
  return nb::make_tuple(to_numpy(ranks), to_numpy(sizes), to_numpy(bounds));
}

// Both, sorted by the first between each two bounds.
nb::tuple sorted_within(Ints keys, Ints values, Ints bounds) {
  require(keys.size() == values.size() && bounds.size() > 0, "arrays differ in length");
  Buffer<int64_t> new_keys, new_values;
  without_gil_if_long(8 * keys.size(), [&] {
    check_offsets(bounds, bounds.size() - 1, keys.size());
    std::vector<std::pair<int64_t, int64_t>> pairs;
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      pairs.clear();
      for (int64_t at = bounds[i]; at < bounds[i + 1]; ++at) pairs.emplace_back(keys[at], values[at]);
      std::sort(pairs.begin(), pairs.end());
      for (auto [key, value] : pairs) new_keys.push(key), new_values.push(value);
    }
  });
  return nb::make_tuple(to_numpy(new_keys), to_numpy(new_values));
}

}  // namespace

void bind_lookups(nb::module_& module) {
  module.def("stretches", stretches);
  module.def("table_rows", table_rows);
  module.def("arrow_lists", arrow_lists);
  module.def("ranks_in_rows", ranks_in_rows);
  module.def("sorted_within", sorted_within);
}

}  // namespace feedline
