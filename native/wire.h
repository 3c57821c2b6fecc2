// The protobuf wire format, as far as Examples need it.
#pragma once

#include "buffer.h"

namespace feedline {

struct Malformed {};

enum WireType : uint32_t { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

constexpr uint32_t tag(uint32_t field, WireType type) { return field << 3 | type; }

// Reads the fields of one message. Throws Malformed rather than pass its end.
struct Wire {
  const uint8_t* at;
  const uint8_t* end;

  bool done() const { return at == end; }
  size_t size() const { return end - at; }

  __attribute__((always_inline)) uint64_t varint() {
    if (__builtin_expect(at != end && *at < 0x80, 1)) return *at++;
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && at != end; shift += 7) {
      uint8_t byte = *at++;
      value |= uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return value;
    }
    throw Malformed{};
  }

  __attribute__((always_inline)) Wire take(uint64_t bytes) {
    if (bytes > size()) throw Malformed{};
    at += bytes;
    return {at - bytes, at};
  }

  __attribute__((always_inline)) Wire delimited() { return take(varint()); }

  // By value, so that callers' cursors can stay in registers.
  __attribute__((always_inline)) void skip(uint64_t field_tag) { at = after_field(*this, field_tag, 0); }

 private:
  __attribute__((noinline)) static const uint8_t* after_field(Wire wire, uint64_t field_tag, int depth) {
    constexpr int kDeepestGroup = 100;  // As in protobuf.
    if (field_tag < 8 || field_tag > UINT32_MAX || depth > kDeepestGroup) throw Malformed{};
    switch (field_tag & 7) {
      case kVarint:
        wire.varint();
        return wire.at;
      case kFixed64:
        return wire.take(8).end;
      case kDelimited:
        return wire.delimited().end;
      case kFixed32:
        return wire.take(4).end;
      case kGroupStart:
        for (uint64_t inner; (inner = wire.varint()) != field_tag + 1;) {
          wire.at = after_field(wire, inner, depth + 1);
        }
        return wire.at;
      default:
        throw Malformed{};
    }
  }
};

inline size_t varint_size(uint64_t value) { return (70 - __builtin_clzll(value | 1)) / 7; }

inline uint8_t* put_varint(uint8_t* at, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *at++ = static_cast<uint8_t>(value) | 0x80;
  *at++ = static_cast<uint8_t>(value);
  return at;
}

}  // namespace feedline
