// Flat tables that give numbers to lists and remember the answers for pairs of numbers. All that
// the machine builds lazily lives in them, so that a state is a few integers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace constrain {

constexpr int32_t kNothing = -1, kUnknown = -2;

// It is valid until its table grows.
struct List {
  const int32_t *first, *last;

  const int32_t* begin() const { return first; }
  const int32_t* end() const { return last; }
  size_t size() const { return last - first; }
  bool empty() const { return first == last; }
  int32_t operator[](size_t index) const { return first[index]; }
};

template <typename Values>
void sort_unique(Values& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

inline uint64_t pair_of(int32_t first, int32_t second) {
  return uint64_t{static_cast<uint32_t>(first)} << 32 | static_cast<uint32_t>(second);
}
inline int32_t first_of(uint64_t pair) { return static_cast<int32_t>(pair >> 32); }
inline int32_t second_of(uint64_t pair) { return static_cast<int32_t>(pair); }

// Equal lists get the same number, and a new one gets the next.
class Lists {
 public:
  int32_t size() const { return static_cast<int32_t>(offsets_.size()) - 1; }
  size_t bytes() const {
    return 4 * values_.capacity() + 8 * offsets_.capacity() + 8 * slots_.capacity();
  }
  List operator[](int32_t number) const {
    return {values_.data() + offsets_[number], values_.data() + offsets_[number + 1]};
  }

  int32_t number(const std::vector<int32_t>& list) {
    uint64_t mixed = list.size();
    for (size_t index = 0; index < list.size(); index += 2) {
      const uint64_t two = pair_of(list[std::min(index + 1, list.size() - 1)], list[index]);
      mixed = ((mixed << 23 | mixed >> 41) ^ two) * kMixer;
    }
    const auto hash = static_cast<uint32_t>(mixed >> 32);
    for (size_t index = hash;; ++index) {
      Slot& slot = slots_[index &= slots_.size() - 1];
      if (slot.number == kNothing) {
        slot = {hash, size()};
        break;
      }
      if (slot.hash != hash) continue;
      const List known = (*this)[slot.number];
      if (std::equal(known.begin(), known.end(), list.begin(), list.end())) return slot.number;
    }
    values_.insert(values_.end(), list.begin(), list.end());
    offsets_.push_back(values_.size());
    if (2 * offsets_.size() > slots_.size()) grow();
    return size() - 1;
  }

 private:
  static constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  struct Slot {
    uint32_t hash = 0;
    int32_t number = kNothing;
  };

  void grow() {
    std::vector<Slot> larger(2 * slots_.size());
    for (const Slot slot : slots_) {
      if (slot.number == kNothing) continue;
      size_t index = slot.hash;
      while (larger[index &= larger.size() - 1].number != kNothing) ++index;
      larger[index] = slot;
    }
    slots_ = std::move(larger);
  }

  std::vector<int32_t> values_;
  std::vector<size_t> offsets_{0};
  std::vector<Slot> slots_ = std::vector<Slot>(64);
};

// A list whose values never move, and are quicker to find than those of a deque.
template <typename Value>
class Stable {
 public:
  size_t size() const { return size_; }
  Value& operator[](size_t index) { return blocks_[index / kBlock][index % kBlock]; }
  const Value& operator[](size_t index) const { return blocks_[index / kBlock][index % kBlock]; }
  Value& add(Value value = {}) {
    if (size_ % kBlock == 0) blocks_.push_back(std::make_unique<Value[]>(kBlock));
    return (*this)[size_++] = std::move(value);
  }

 private:
  static constexpr size_t kBlock = 32;  // Small, since most grammars meet few states.

  std::vector<std::unique_ptr<Value[]>> blocks_;
  size_t size_ = 0;
};

// From pairs of numbers to numbers.
class PairMap {
 public:
  size_t bytes() const { return slots_.size() * sizeof(Slot); }
  // `kUnknown` if the pair has no value.
  int32_t find(int32_t first, int32_t second) const { return slots_[slot_of(first, second)].value; }
  // Returns whether the pair is new. If not, it keeps its value.
  bool add(int32_t first, int32_t second, int32_t value = 0) {
    Slot& slot = slots_[slot_of(first, second)];
    if (slot.value != kUnknown) return false;
    slot = {first, second, value};
    if (2 * ++filled_ > slots_.size()) grow();
    return true;
  }
  void clear() {
    if (filled_ > 0) slots_.assign(kFirstSlots, {});
    filled_ = 0;
  }

 private:
  static constexpr size_t kFirstSlots = 32;  // Small, since most tables stay nearly empty.
  struct Slot {
    int32_t first = 0, second = 0, value = kUnknown;
  };

  size_t slot_of(int32_t first, int32_t second) const {
    const uint64_t mixed = first * 0x9e3779b97f4a7c15 + second * 0xc2b2ae3d27d4eb4f;
    for (size_t index = mixed >> 32;; ++index) {
      const Slot& slot = slots_[index &= slots_.size() - 1];
      if (slot.value == kUnknown || (slot.first == first && slot.second == second)) return index;
    }
  }
  void grow() {
    std::vector<Slot> smaller(2 * slots_.size());
    smaller.swap(slots_);
    for (const Slot& slot : smaller) {
      if (slot.value != kUnknown) slots_[slot_of(slot.first, slot.second)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(kFirstSlots);
  size_t filled_ = 0;
};

// The same where the first numbers are counted up from zero. Each has a small table of its own, so
// that those made together lie together, and a lookup seldom has to wait for memory.
class SmallMaps {
 public:
  size_t bytes() const { return slots_.capacity() * sizeof(Slot) + maps_.capacity() * sizeof(Map); }
  int32_t find(int32_t first, int32_t second) const {
    const bool exists = static_cast<size_t>(first) < maps_.size();
    return exists ? slots_[slot_of(maps_[first], second)].value : kUnknown;
  }
  void add(int32_t first, int32_t second, int32_t value) {
    if (static_cast<size_t>(first) >= maps_.size()) maps_.resize(first + 1);
    Map& map = maps_[first];
    if (4 * (map.filled + 1) > 3 * map.size) grow(map);
    Slot& slot = slots_[slot_of(map, second)];
    if (slot.value == kUnknown) slot = {second, value}, ++map.filled;
  }

 private:
  struct Slot {
    int32_t second = 0, value = kUnknown;
  };
  // All empty maps share the first slot.
  struct Map {
    uint32_t offset = 0, size = 1, filled = 0;
  };

  size_t slot_of(const Map& map, int32_t second) const {
    for (uint32_t index = second * 0x9e3779b9u >> 12;; ++index) {
      const size_t at = map.offset + (index & (map.size - 1));
      if (slots_[at].value == kUnknown || slots_[at].second == second) return at;
    }
  }
  void grow(Map& map) {
    const Map smaller = map;
    map.offset = static_cast<uint32_t>(slots_.size()), map.size *= 4;
    slots_.resize(slots_.size() + map.size);
    for (uint32_t at = smaller.offset; at < smaller.offset + smaller.size; ++at) {
      if (slots_[at].value != kUnknown) slots_[slot_of(map, slots_[at].second)] = slots_[at];
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1);
  std::vector<Map> maps_;
};

}  // namespace constrain
