// A cache key: a list of words, compared in full, so that a hash collision is never a wrong mask.
#pragma once

#include <string_view>

#include "support/small_vector.hpp"

namespace constrain {

class Key {
 public:
  Key() {}  // Leaves the inline storage untouched.

  template <typename... Numbers>
  void add(Numbers... numbers) {
    (add_word(static_cast<uint64_t>(numbers)), ...);
  }
  void add_pair(uint32_t first, uint32_t second) { add_word(uint64_t{first} << 32 | second); }
  void add_text(std::string_view text) {
    add_word(text.size());
    for (size_t offset = 0; offset < text.size(); offset += 8) {
      uint64_t word = 0;
      std::memcpy(&word, text.data() + offset, std::min<size_t>(8, text.size() - offset));
      add_word(word);
    }
  }

  bool empty() const { return words_.empty(); }
  void clear() { words_.clear(), hash_ = 1; }
  const uint64_t* begin() const { return words_.begin(); }
  const uint64_t* end() const { return words_.end(); }
  uint32_t size() const { return words_.size(); }
  size_t bytes() const { return sizeof(Key) + (words_.size() > kInline ? 8 * words_.size() : 0); }
  bool operator==(const Key& other) const {
    return hash_ == other.hash_ &&
           std::equal(words_.begin(), words_.end(), other.words_.begin(), other.words_.end());
  }
  struct Hash {
    size_t operator()(const Key& key) const noexcept { return key.hash_ ^ key.hash_ >> 32; }
  };

 private:
  static constexpr uint32_t kInline = 24;  // Most keys fit, and so need no allocation.

  void add_word(uint64_t word) {
    words_.push_back(word);
    hash_ = ((hash_ << 23 | hash_ >> 41) ^ word) * 0x9e3779b97f4a7c15;
  }

  uint64_t hash_ = 1;
  SmallVector<uint64_t, kInline> words_;
};

}  // namespace constrain
