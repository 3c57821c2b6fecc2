#include <deque>
#include <string_view>
#include <unordered_map>

#include "example.h"
#include "varints.h"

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

struct Slot {
  ParsedFeature out;
  Slot* successor = nullptr;  // The key that came next last time: writers tend to keep their order.
  size_t row = SIZE_MAX;      // The last record that had this key,
  Wire entry{};               // and its map entry there.
};

struct Values {
  Kind kind = kMissing;
  size_t count = 0;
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

 private:
  static void discard(ParsedFeature& out, Values values) {
    if (values.kind == kInt) out.ints.truncate(out.ints.size() - values.count);
    if (values.kind == kFloat) out.floats.truncate(out.floats.size() - values.count);
    if (values.kind == kBytes) out.spans.truncate(out.spans.size() - 2 * values.count);
  }

  __attribute__((always_inline)) size_t read_ints(Wire list, Buffer<int64_t>& out) const {
    int64_t* const first = out.room(list.size());
    int64_t* next = first;
    while (!list.done()) {
      uint64_t found = list.varint();
      if (found == kFirst) {
        next = decode_varints(list.delimited(), readable_, next);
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
      for (Slot* slot : active_) result_.features.push_back(finish(slot->out));
    } catch (Malformed) {
      result_.fault = ParseFault::kMalformed;
    } catch (ParseFault fault) {
      result_.fault = fault;
    }
    result_.fault_row = row_;
    return std::move(result_);
  }

 private:
  // Finds the entries first and decodes them afterwards, because a later key overrides an earlier one.
  void read_record() {
    Wire record{records_.begin(row_), records_.end(row_)};
    Slot* previous = &before_first_;
    while (!record.done()) {
      uint64_t found = record.varint();
      if (found == kFirst || found == kSecond) {
        previous = find_entries(record.delimited(), found == kSecond, previous);
      } else if (found == tag(kNoteField, kDelimited)) {
        Wire note = record.delimited();
        result_.notes.push_back({row_, note.at - records_.data, note.end - records_.data});
      } else {
        record.skip(found);
      }
    }
    for (Slot* slot : active_) decode(*slot);
    if (row_ == kRowsToEstimateFrom - 1) reserve();
  }

  Slot* find_entries(Wire map, bool is_list, Slot* previous) {
    each(map, kFirst, [&](Wire entry) __attribute__((always_inline)) {
      std::string_view key;
      each(entry, kFirst, [&](Wire text) { key = {reinterpret_cast<const char*>(text.at), text.size()}; });
      Slot* slot = previous->successor;
      if (!slot || slot->out.is_list != is_list || slot->out.name != key) {
        slot = previous->successor = look_up(key, is_list);
      }
      slot->row = row_;
      slot->entry = entry;
      previous = slot;
    });
    return previous;
  }

  __attribute__((noinline)) Slot* look_up(std::string_view key, bool is_list) {
    auto known = by_name_[is_list].find(key);
    if (known != by_name_[is_list].end()) return known->second;
    bool wanted = others_ == Others::kCollect || std::binary_search(wanted_.begin(), wanted_.end(), key);
    if (!wanted && others_ == Others::kStop) throw ParseFault::kOtherName;
    if (others_ == Others::kCollect && slots_.size() == kMostCollectedNames) throw ParseFault::kTooManyNames;
    Slot& slot = slots_.emplace_back();
    slot.out.name = key;
    slot.out.is_list = is_list;
    by_name_[is_list].emplace(slot.out.name, &slot);
    if (wanted) activate(slot);
    return &slot;
  }

  // Rows start out as missing, which covers those before the key was first seen.
  void activate(Slot& slot) {
    size_t rows = records_.count;
    std::fill_n(slot.out.kinds.extend(rows), rows, kMissing);
    std::fill_n(slot.out.counts.extend(rows), rows, 0);
    if (slot.out.is_list) std::fill_n(slot.out.steps.extend(rows), rows, 0);
    active_.push_back(&slot);
  }

  __attribute__((always_inline)) void decode(Slot& slot) {
    if (slot.row != row_) return;
    ParsedFeature& out = slot.out;
    Values values;
    if (out.is_list) {
      values = decode_steps(slot.entry, out);
    } else {
      each(slot.entry, kSecond,
           [&](Wire feature) __attribute__((always_inline)) { reader_.merge_feature(feature, out, values); });
    }
    out.kinds[row_] = values.kind;
    out.counts[row_] = values.count;
  }

  __attribute__((noinline)) Values decode_steps(Wire entry, ParsedFeature& out) {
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

  // Sizes the buffers once, from the share of the input read so far, rather than by doubling.
  void reserve() {
    double read = 1, left = 0;
    for (size_t i = 0; i < records_.count; ++i) (i <= row_ ? read : left) += records_.size(i);
    double scale = 1.125 * left / read;
    for (Slot* slot : active_) {
      ParsedFeature& out = slot->out;
      if (out.ints.size()) out.ints.room(out.ints.size() * scale);
      if (out.floats.size()) out.floats.room(out.floats.size() * scale);
    }
  }

  ParsedFeature finish(ParsedFeature& out) const {
    uint8_t kinds_differ = 0;
    int64_t counts_differ = 0;
    for (size_t i = 0; i < records_.count; ++i) kinds_differ |= out.kinds[i] ^ out.kinds[0];
    for (size_t i = 0; i < records_.count; ++i) counts_differ |= out.counts[i] ^ out.counts[0];
    if (!kinds_differ) out.common_kind = out.kinds[0];
    if (!counts_differ) out.common_count = out.counts[0];
    return std::move(out);
  }

  static constexpr size_t kRowsToEstimateFrom = 32;

  const Spans records_;
  const ValueReader reader_;
  const Others others_;
  std::vector<std::string_view> wanted_;
  std::deque<Slot> slots_;  // A deque, since slots point at each other.
  std::vector<Slot*> active_;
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
