// Aligned memory that is recycled, because touching fresh pages costs more than most kernels do.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace feedline {

// Returns 64-byte aligned memory (TensorFlow copies any other), or throws std::bad_alloc.
void* allocate(size_t bytes);
void release(void* memory) noexcept;
size_t capacity_of(const void* memory);

// A growing array of plain values, whose memory can be handed to NumPy.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) { extend(size); }
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() { release(data_); }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t i) const { return data_[i]; }

  // Makes room for `more` values and returns where they go. They count once they are committed.
  T* room(size_t more) {
    if (more > capacity_ - size_ || !data_) grow(more);
    return data_ + size_;
  }
  void commit(size_t count) { size_ += count; }
  T* extend(size_t more) {
    T* at = room(more);
    commit(more);
    return at;
  }
  void push(T value) { *extend(1) = value; }
  void truncate(size_t size) { size_ = size; }

  // The caller owns the result, and frees it with release().
  T* detach() {
    room(0);
    size_ = capacity_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  __attribute__((noinline)) void grow(size_t more) {
    constexpr size_t kTooMany = SIZE_MAX / 4 / sizeof(T);
    size_t wanted = std::max(size_ + std::min(more, kTooMany), 2 * capacity_);
    T* larger = static_cast<T*>(allocate(wanted * sizeof(T)));
    if (size_) std::memcpy(larger, data_, size_ * sizeof(T));
    release(data_);
    data_ = larger;
    capacity_ = capacity_of(larger) / sizeof(T);
  }

  T* data_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

// Byte strings that lie in one block of memory.
struct Spans {
  const uint8_t* data;
  const int64_t* starts;
  const int64_t* ends;
  size_t count;

  const uint8_t* begin(size_t i) const { return data + starts[i]; }
  const uint8_t* end(size_t i) const { return data + ends[i]; }
  size_t size(size_t i) const { return ends[i] - starts[i]; }
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the kernels assume a little-endian processor");

template <class T>
T load(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
void store(uint8_t* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace feedline
