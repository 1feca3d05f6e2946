// A value that any thread may work out, where all would get the same. The first to finish wins.
// No thread waits for another, so a process may fork at any time.
#pragma once

#include <atomic>

namespace constrain {

template <typename Value>
class WrittenOnce {
 public:
  WrittenOnce() = default;
  WrittenOnce(const WrittenOnce&) = delete;
  ~WrittenOnce() { delete value_.load(); }

  // Null until it is written.
  const Value* get() const { return value_.load(std::memory_order_acquire); }
  const Value& write(Value value) {
    const Value *written = new Value(std::move(value)), *earlier = nullptr;
    if (value_.compare_exchange_strong(earlier, written)) return *written;
    delete written;
    return *earlier;
  }

 private:
  std::atomic<const Value*> value_{nullptr};
};

}  // namespace constrain
