#include "buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

namespace feedline {
namespace {

constexpr size_t kHeader = 64;                // Holds the capacity, and keeps the alignment.
constexpr size_t kSmallestPooled = 64 << 10;  // malloc recycles smaller blocks well by itself.
constexpr size_t kPoolBytes = 128 << 20;

// A sanitizer sees an overrun only if a block has no spare room, and a late use only if it is not recycled.
#ifdef FEEDLINE_SANITIZE
constexpr bool kExactBlocks = true;
#else
constexpr bool kExactBlocks = false;
#endif

// Four sizes to each power of two, so that similar requests share blocks and waste at most a fifth.
size_t size_class(size_t bytes) {
  if (kExactBlocks) return bytes;
  if (bytes < kSmallestPooled) return (bytes + 63) & ~size_t{63};
  size_t step = size_t{1} << (61 - __builtin_clzll(bytes));
  return (bytes + step - 1) & ~(step - 1);
}

void free_block(void* memory) { std::free(static_cast<char*>(memory) - kHeader); }

// Fewer faults on first use, and far fewer misses of the TLB, which would also evict the interpreter's
// entries.
void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(block);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

class Pool {
 public:
  // Never destroyed: arrays may die after static destructors have run.
  static Pool& instance() {
    static Pool* pool = new Pool;
    return *pool;
  }

  // The newest block that fits, since it is the likeliest to be in the processor's cache.
  void* take(size_t capacity) {
    std::lock_guard<std::mutex> lock(mutex_);
    for (size_t i = idle_.size(); i-- > 0;) {
      void* memory = idle_[i];
      size_t found = capacity_of(memory);
      if (found < capacity || found > capacity + capacity / 2) continue;
      idle_.erase(idle_.begin() + i);
      bytes_ -= found;
      return memory;
    }
    return nullptr;
  }

  void give(void* memory) noexcept {
    std::lock_guard<std::mutex> lock(mutex_);
    idle_.push_back(memory);
    bytes_ += capacity_of(memory);
    while (bytes_ > kPoolBytes) {
      bytes_ -= capacity_of(idle_.front());
      free_block(idle_.front());
      idle_.erase(idle_.begin());
    }
  }

 private:
  Pool() {
    idle_.reserve(kPoolBytes / kSmallestPooled + 1);  // So that give() never allocates.
    // A child process must not inherit the lock from a thread that it does not have.
    auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::vector<void*> idle_;
  size_t bytes_ = 0;
};

bool is_pooled(size_t capacity) {
  return !kExactBlocks && capacity >= kSmallestPooled && capacity <= kPoolBytes;
}

}  // namespace

size_t capacity_of(const void* memory) { return load<size_t>(static_cast<const uint8_t*>(memory) - kHeader); }

void* allocate(size_t bytes) {
  if (bytes > SIZE_MAX / 8) throw std::bad_alloc();
  size_t capacity = size_class(bytes);
  if (is_pooled(capacity)) {
    if (void* memory = Pool::instance().take(capacity)) return memory;
  }
  void* block = nullptr;
  if (posix_memalign(&block, kHeader, kHeader + capacity)) throw std::bad_alloc();
  ask_for_huge_pages(block, capacity);
  store(static_cast<uint8_t*>(block), capacity);
  return static_cast<uint8_t*>(block) + kHeader;
}

void release(void* memory) noexcept {
  if (!memory) return;
  if (is_pooled(capacity_of(memory))) {
    Pool::instance().give(memory);
  } else {
    free_block(memory);
  }
}

}  // namespace feedline
