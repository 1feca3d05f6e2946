// Small things that every stage of the core uses.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace constrain {

// Lengths, counts and costs saturate here, so that adding two of them cannot overflow.
constexpr int64_t kUnbounded = int64_t{1} << 61;

inline int64_t plus(int64_t left, int64_t right) { return std::min(kUnbounded, left + right); }

inline int64_t times(int64_t left, int64_t right) {
  return right != 0 && left > kUnbounded / right ? kUnbounded : left * right;
}

// Reaches Python as `LimitExceeded`.
struct LimitError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Names an object in cache keys. Unlike an address, it is never used again.
inline uint64_t new_identity() {
  static std::atomic<uint64_t> last{0};
  return ++last;
}

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

template <typename Range, typename Test>
bool has_any(const Range& range, Test test) {
  return std::any_of(range.begin(), range.end(), test);
}

template <typename Range, typename Test>
bool has_only(const Range& range, Test test) {
  return std::all_of(range.begin(), range.end(), test);
}

inline bool is_continuation(uint8_t byte) { return byte >> 6 == 2; }

inline uint32_t lowest_bit(uint64_t word) {
#ifdef _MSC_VER
  unsigned long index;
  _BitScanForward64(&index, word);
  return index;
#else
  return __builtin_ctzll(word);
#endif
}

struct ByteSet {
  std::array<uint64_t, 4> words{};

  static ByteSet of(std::string_view bytes) {
    ByteSet set;
    for (char byte : bytes) set.add(static_cast<uint8_t>(byte));
    return set;
  }
  static ByteSet all() { return ~ByteSet{}; }

  void add(uint8_t byte) { words[byte >> 6] |= uint64_t{1} << (byte & 63); }
  void remove(uint8_t byte) { words[byte >> 6] &= ~(uint64_t{1} << (byte & 63)); }
  bool has(uint8_t byte) const { return words[byte >> 6] >> (byte & 63) & 1; }
  bool empty() const { return (words[0] | words[1] | words[2] | words[3]) == 0; }
  size_t size() const {
    size_t count = 0;
    for (const uint64_t word : words) count += word ? std::bitset<64>(word).count() : 0;
    return count;
  }
  template <typename Visit>
  void each(Visit visit) const {
    each_until([&](uint8_t byte) { return visit(byte), false; });
  }
  // Stops at the first for which `visit` returns true.
  template <typename Visit>
  void each_until(Visit visit) const {
    for (size_t index = 0; index < words.size(); ++index) {
      for (uint64_t left = words[index]; left != 0; left &= left - 1) {
        if (visit(static_cast<uint8_t>(64 * index + lowest_bit(left)))) return;
      }
    }
  }

  ByteSet operator~() const { return {{~words[0], ~words[1], ~words[2], ~words[3]}}; }
  ByteSet operator&(const ByteSet& other) const { return ~(~*this | ~other); }
  ByteSet operator|(ByteSet other) const { return other |= *this; }
  ByteSet& operator|=(const ByteSet& other) {
    for (size_t index = 0; index < words.size(); ++index) words[index] |= other.words[index];
    return *this;
  }
};

}  // namespace constrain
