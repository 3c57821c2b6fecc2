#include <deque>
#include <string_view>
#include <unordered_map>

#include "cpu.h"
#include "example.h"
#include "varints.h"
#include "wire.h"

namespace feedline {
namespace {

constexpr uint32_t kFirst = tag(1, kDelimited), kSecond = tag(2, kDelimited), kThird = tag(3, kDelimited);

// Calls `visit` with each occurrence of a delimited field.
template <class Visit>
__attribute__((always_inline)) inline void each(Wire message, uint32_t field_tag, Visit visit) {
  while (!message.done()) {
    uint64_t found = message.varint();
    if (found == field_tag) {
      visit(message.delimited());
    } else {
      message.skip(found);
    }
  }
}

uint32_t high_bits_of_16(const uint8_t* at) {
  auto of_8 = [](const uint8_t* word) {
    return ((load<uint64_t>(word) & kHighBits) * 0x0002040810204081u) >> 56;
  };
  return of_8(at) | of_8(at + 8) << 8;
}

struct Values {
  Kind kind = kMissing;
  int64_t count = 0;
};

// How far a feature's buffers were filled at some point.
struct Mark {
  size_t ints, floats, spans, step_counts;
};

struct Slot {
  // The key that came next last time: writers tend to keep their order.
  Slot* successor = nullptr;
  // The entry's first bytes as writers make them, up to the value's tag, with a mask of those that count.
  uint64_t opening[2] = {}, opening_mask[2] = {};
  size_t opening_size = SIZE_MAX / 2;

  bool wanted = false;
  size_t rows = 0;  // Records accounted for.
  Values last;      // Those of the last of them.
  Mark before_list{};
  ParsedFeature out;

  void remember_opening() {
    size_t size = out.name.size() + 3;
    if (size > sizeof opening || out.is_list) return;
    std::string bytes = std::string{kFirst, static_cast<char>(out.name.size())} + out.name + char{kSecond};
    std::memcpy(opening, bytes.data(), size);
    std::memset(opening_mask, 0xff, size);
    opening_size = size;
  }

  // Reads 16 bytes.
  bool opens(const uint8_t* entry) const {
    return !(((load<uint64_t>(entry) ^ opening[0]) & opening_mask[0]) |
             ((load<uint64_t>(entry + 8) ^ opening[1]) & opening_mask[1]));
  }
};

// Appends the values of features to a column's buffers.
class ValueReader {
 public:
  ValueReader(const uint8_t* data, size_t size) : data_(data), readable_(data + size) {}

  // A second list of the same kind continues the first; one of another kind replaces it.
  __attribute__((always_inline)) void merge_feature(Wire feature, ParsedFeature& out, Values& values) const {
    while (!feature.done()) {
      uint64_t found = feature.varint();
      if (found != kFirst && found != kSecond && found != kThird) {
        feature.skip(found);
        continue;
      }
      Kind kind = static_cast<Kind>(found >> 3);
      if (kind != values.kind) {
        if (values.count) discard(out, values);
        values = {kind, 0};
      }
      Wire list = feature.delimited();
      values.count += kind == kInt     ? read_ints(list, out.ints)
                      : kind == kFloat ? read_floats(list, out.floats)
                                       : read_spans(list, out.spans);
    }
  }

  // For the usual short feature: one list, of one packed run of up to 16 bytes. `at` is at its length, which
  // must be `size`. False, with nothing added, for any other.
  __attribute__((always_inline)) bool read_plain(const uint8_t* at, size_t size, ParsedFeature& out,
                                                 Values& values) const {
    if (size - 5 >= 16 || !can_read(at, 32)) return false;
    const uint64_t head = load<uint64_t>(at) & 0xffffffffff, length = size - 4;
    const uint64_t lengths = size | (size - 2) << 16 | uint64_t{kFirst} << 24 | length << 32;
    const uint8_t* run = at + 5;
    if (head == (lengths | kSecond << 8) && length == 4) {
      out.floats.push(load<float>(run));
      values = {kFloat, 1};
      return true;
    }
    if (head != (lengths | kThird << 8)) return false;
    const uint32_t inside = (1u << length) - 1, continued = high_bits_of_16(run) & inside;
    uint32_t ends = ~continued & inside, long_runs = continued;
    for (int shift = 1; shift < 8; shift *= 2) long_runs &= long_runs >> shift;
    if (long_runs || continued >> (length - 1)) return false;
    int64_t *const first = out.ints.room(16), *next = first;
    if (!continued) {
      for (size_t i = 0; i < length; ++i) *next++ = run[i];
    } else {
      for (size_t start = 0; ends; start = __builtin_ctz(ends) + 1, ends &= ends - 1) {
        *next++ = first_varint(load<uint64_t>(run + start));
      }
    }
    out.ints.commit(next - first);
    values = {kInt, next - first};
    return true;
  }

  bool can_read(const uint8_t* at, ptrdiff_t bytes) const { return readable_ - at >= bytes; }

  static void discard(ParsedFeature& out, Values values) {
    if (values.kind == kInt) out.ints.truncate(out.ints.size() - values.count);
    if (values.kind == kFloat) out.floats.truncate(out.floats.size() - values.count);
    if (values.kind == kBytes) out.spans.truncate(out.spans.size() - 2 * values.count);
  }

 private:
  __attribute__((always_inline)) int64_t* read_varints(Wire run, int64_t* out) const {
    if (run.size() >= kLongRun && can_read(run.end, 72)) return read_long_run(run, out);
    while (!run.done()) {
      uint64_t word = can_read(run.at, 8) ? load<uint64_t>(run.at) : kHighBits, ends = ~word & kHighBits;
      if (__builtin_expect(ends != 0, 1)) {
        run.take(__builtin_ctzll(ends) / 8 + 1);
        *out++ = first_varint(word);
      } else {
        *out++ = run.varint();
      }
    }
    return out;
  }

  __attribute__((noinline)) int64_t* read_long_run(Wire run, int64_t* out) const {
    while (!run.done()) {
      out += kernels_.decode_varints(&run.at, run.end, out);
      // It stopped before a negative number or the like.
      for (const uint8_t* stop = run.at + std::min<size_t>(run.size(), 64); run.at < stop;)
        *out++ = run.varint();
    }
    return out;
  }

  __attribute__((always_inline)) size_t read_ints(Wire list, Buffer<int64_t>& out) const {
    int64_t* const first = out.room(list.size() + 8);
    int64_t* next = first;
    while (!list.done()) {
      uint64_t found = list.varint();
      if (found == kFirst) {
        next = read_varints(list.delimited(), next);
      } else if (found == tag(1, kVarint)) {
        *next++ = list.varint();
      } else {
        list.skip(found);
      }
    }
    out.commit(next - first);
    return next - first;
  }

  __attribute__((always_inline)) static size_t read_floats(Wire list, Buffer<float>& out) {
    size_t before = out.size();
    while (!list.done()) {
      uint64_t found = list.varint();
      if (found != kFirst && found != tag(1, kFixed32)) {
        list.skip(found);
        continue;
      }
      Wire run = found == kFirst ? list.delimited() : list.take(4);
      if (run.size() == 4) {
        out.push(load<float>(run.at));
      } else {
        if (run.size() % 4) throw Malformed{};
        std::memcpy(out.extend(run.size() / 4), run.at, run.size());
      }
    }
    return out.size() - before;
  }

  size_t read_spans(Wire list, Buffer<int64_t>& out) const {
    size_t before = out.size();
    each(list, kFirst, [&](Wire value) {
      out.push(value.at - data_);
      out.push(value.end - data_);
    });
    return (out.size() - before) / 2;
  }

  static constexpr size_t kLongRun = 32;

  const VectorKernels& kernels_ = vector_kernels();
  const uint8_t* data_;
  const uint8_t* readable_;
};

class Parser {
 public:
  Parser(const Spans& records, size_t size, const std::vector<std::string>& names, Others others)
      : records_(records), reader_(records.data, size), others_(others), wanted_(names.begin(), names.end()) {
    std::sort(wanted_.begin(), wanted_.end());
  }

  ParsedExamples run() {
    try {
      for (; row_ < records_.count; ++row_) read_record();
      for (Slot& slot : slots_) {
        if (!slot.wanted) continue;
        if (slot.rows != row_) account_unusual(slot, row_ - 1, Values{});
        result_.features.push_back(std::move(slot.out));
      }
    } catch (Malformed) {
      result_.fault = ParseFault::kMalformed;
    } catch (ParseFault fault) {
      result_.fault = fault;
    }
    result_.fault_row = row_;
    return std::move(result_);
  }

 private:
  void read_record() {
    Wire record{records_.begin(row_), records_.end(row_)};
    Slot* previous = &before_first_;
    while (!record.done()) {
      uint64_t found = record.varint();
      if (found == kFirst || found == kSecond) {
        each(record.delimited(), kFirst, [&](Wire entry) __attribute__((always_inline)) {
          previous = read_entry(entry, found == kSecond, previous);
        });
      } else if (found == tag(kNoteField, kDelimited)) {
        Wire note = record.delimited();
        result_.notes.push_back({row_, note.at - records_.data, note.end - records_.data});
      } else {
        record.skip(found);
      }
    }
    if (row_ == kRowsToEstimateFrom - 1) reserve();
  }

  // The usual entry is the expected key and then one value. Any other is walked field by field.
  __attribute__((always_inline)) Slot* read_entry(Wire entry, bool is_list, Slot* previous) {
    Slot* slot = previous->successor;
    if (slot && !is_list && entry.size() > slot->opening_size && reader_.can_read(entry.at, 16) &&
        slot->opens(entry.at) && slot->rows <= row_) {
      const uint8_t* value = entry.at + slot->opening_size;
      if (Values values;
          slot->wanted && reader_.read_plain(value, entry.end - value - 1, slot->out, values)) {
        account(*slot, values);
        return slot;
      }
      Wire rest{value, entry.end}, feature = rest.delimited();
      if (rest.done()) {
        if (!slot->wanted) return slot;
        Values values;
        reader_.merge_feature(feature, slot->out, values);
        account(*slot, values);
        return slot;
      }
    }
    return previous->successor = read_any_entry(entry, is_list, slot);
  }

  __attribute__((noinline)) Slot* read_any_entry(Wire entry, bool is_list, Slot* expected) {
    std::string_view key;
    each(entry, kFirst, [&](Wire text) { key = {reinterpret_cast<const char*>(text.at), text.size()}; });
    if (!key.empty() && key[0] == kFirst) refuse_nested_example(entry);
    bool is_expected = expected && expected->out.is_list == is_list && expected->out.name == key;
    Slot& slot = is_expected ? *expected : look_up(key, is_list);
    if (!slot.wanted) return &slot;
    if (slot.rows > row_) forget_last(slot);
    Values values;
    if (is_list) {
      values = read_steps(entry, slot);
    } else {
      each(entry, kSecond, [&](Wire feature) { reader_.merge_feature(feature, slot.out, values); });
    }
    account(slot, values);
    return &slot;
  }

  // A list of Examples has the same tags, one level deeper. There a whole entry passes for a key without a
  // value.
  static void refuse_nested_example(Wire entry) {
    bool has_value = false;
    each(entry, kSecond, [&](Wire) { has_value = true; });
    if (!has_value) throw Malformed{};
  }

  Slot& look_up(std::string_view key, bool is_list) {
    auto known = by_name_[is_list].find(key);
    if (known != by_name_[is_list].end()) return *known->second;
    bool wanted = others_ == Others::kCollect || std::binary_search(wanted_.begin(), wanted_.end(), key);
    if (!wanted && others_ == Others::kStop) throw ParseFault::kOtherName;
    if (others_ == Others::kCollect && slots_.size() == kMostCollectedNames) throw ParseFault::kTooManyNames;
    Slot& slot = slots_.emplace_back();
    slot.wanted = wanted;
    slot.out.name = key;
    slot.out.is_list = is_list;
    slot.remember_opening();
    if (wanted && is_list) std::fill_n(slot.out.steps.extend(records_.count), records_.count, 0);
    by_name_[is_list].emplace(slot.out.name, &slot);
    return slot;
  }

  // Of two equal keys in one record, the later wins.
  void forget_last(Slot& slot) {
    ParsedFeature& out = slot.out;
    if (!out.is_list) return ValueReader::discard(out, slot.last);
    out.ints.truncate(slot.before_list.ints);
    out.floats.truncate(slot.before_list.floats);
    out.spans.truncate(slot.before_list.spans);
    out.step_counts.truncate(slot.before_list.step_counts);
    out.steps[row_] = 0;
  }

  Values read_steps(Wire entry, Slot& slot) {
    ParsedFeature& out = slot.out;
    slot.before_list = {out.ints.size(), out.floats.size(), out.spans.size(), out.step_counts.size()};
    Values all;
    each(entry, kSecond, [&](Wire list) {
      each(list, kFirst, [&](Wire feature) {
        Values step;
        reader_.merge_feature(feature, out, step);
        if (step.count) all.kind = !all.count || all.kind == step.kind ? step.kind : kMixed;
        if (!all.count && step.kind != kMissing) all.kind = step.kind;
        all.count += step.count;
        out.step_counts.push(step.count);
        ++out.steps[row_];
      });
    });
    return all;
  }

  // Notes the kind and count of this record's values. Lists of them are made only once records differ.
  __attribute__((always_inline)) void account(Slot& slot, Values values) {
    ParsedFeature& out = slot.out;
    if (slot.rows != row_ || values.kind != out.common_kind || out.kinds.size()) {
      account_unusual(slot, row_, values);
    } else if (out.counts.size()) {
      out.counts[row_] = values.count;
    } else if (values.count != out.common_count) {
      account_unusual(slot, row_, values);
    }
    slot.rows = row_ + 1;
    slot.last = values;
  }

  __attribute__((noinline)) void account_unusual(Slot& slot, size_t row, Values values) {
    ParsedFeature& out = slot.out;
    if (row == 0) {
      out.common_kind = values.kind;
      out.common_count = values.count;
      return;
    }
    bool skipped = slot.rows < row;
    set(out.kinds, slot.rows, row, uint8_t{out.common_kind}, uint8_t{values.kind}, skipped);
    set(out.counts, slot.rows, row, out.common_count, values.count, skipped);
  }

  // Rows that are never set count as missing, which is zero in both lists.
  template <class T>
  void set(Buffer<T>& list, size_t rows_so_far, size_t row, T common, T value, bool skipped) const {
    if (!list.size()) {
      if (value == common && !skipped) return;
      std::fill_n(list.extend(records_.count), records_.count, 0);
      std::fill_n(list.data(), rows_so_far, common);
    }
    list[row] = value;
  }

  // Sizes the buffers once, from the share of the input read so far, rather than by doubling.
  void reserve() {
    double read = 1, left = 0;
    for (size_t i = 0; i < records_.count; ++i) (i <= row_ ? read : left) += records_.size(i);
    double scale = 1.125 * left / read;
    for (Slot& slot : slots_) {
      ParsedFeature& out = slot.out;
      if (out.ints.size()) out.ints.room(out.ints.size() * scale);
      if (out.floats.size()) out.floats.room(out.floats.size() * scale);
    }
  }

  static constexpr size_t kRowsToEstimateFrom = 32;

  const Spans records_;
  const ValueReader reader_;
  const Others others_;
  std::vector<std::string_view> wanted_;
  std::deque<Slot> slots_;  // A deque, since slots point at each other.
  std::unordered_map<std::string_view, Slot*> by_name_[2];
  Slot before_first_;
  size_t row_ = 0;
  ParsedExamples result_;
};

}  // namespace

ParsedExamples parse_examples(const Spans& records, size_t size, const std::vector<std::string>& names,
                              Others others) {
  return Parser(records, size, names, others).run();
}

}  // namespace feedline
