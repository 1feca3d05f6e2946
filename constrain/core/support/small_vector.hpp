// A vector of plain values that keeps its first few inline. States are copied at every trie node
// of a walk, and most hold one or two entries, so this keeps the allocator out of the loop.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

namespace constrain {

template <typename Value, uint32_t kInline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<Value>);

 public:
  SmallVector() = default;
  SmallVector(std::initializer_list<Value> values) { append(values.begin(), values.end()); }
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    if (data_ == inline_ && other.data_ == other.inline_ && sizeof inline_ <= 128) {
      std::memcpy(inline_, other.inline_, sizeof inline_);
      size_ = other.size_;
    } else {
      size_ = 0;
      append(other.begin(), other.end());
    }
    return *this;
  }
  ~SmallVector() {
    if (data_ != inline_) delete[] data_;
  }

  uint32_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Value* begin() { return data_; }
  Value* end() { return data_ + size_; }
  const Value* begin() const { return data_; }
  const Value* end() const { return data_ + size_; }
  Value& operator[](size_t index) { return data_[index]; }
  const Value& operator[](size_t index) const { return data_[index]; }

  void clear() { size_ = 0; }
  void push_back(Value value) {
    if (size_ == capacity_) grow(size_ + 1);
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void append(const Value* first, const Value* last) {
    const auto count = static_cast<uint32_t>(last - first);
    if (size_ + count > capacity_) grow(size_ + count);
    std::copy(first, last, end());
    size_ += count;
  }
  void assign(size_t count, Value value) {
    size_ = 0;
    if (count > capacity_) grow(static_cast<uint32_t>(count));
    std::fill_n(data_, size_ = static_cast<uint32_t>(count), value);
  }
  void keep_only(size_t index) {
    data_[0] = data_[index];
    size_ = 1;
  }
  // Frees the room that was left unused, if that is most of it.
  void shrink() {
    if (data_ == inline_ || size_ > capacity_ / 4) return;
    Value* const larger = data_;
    capacity_ = std::max(size_, kInline);
    data_ = size_ > kInline ? new Value[size_] : inline_;
    std::copy_n(larger, size_, data_);
    delete[] larger;
  }
  // Keeps the values for which `update`, which may change them, returns true.
  template <typename Update>
  void retain(Update update) {
    uint32_t kept = 0;
    for (Value& value : *this) {
      if (update(value)) data_[kept++] = value;
    }
    size_ = kept;
  }

 private:
  void grow(uint32_t needed) {
    capacity_ = std::max(needed, 2 * capacity_);
    Value* larger = new Value[capacity_];
    std::copy(begin(), end(), larger);
    if (data_ != inline_) delete[] data_;
    data_ = larger;
  }

  Value* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  Value inline_[kInline];
};

}  // namespace constrain
