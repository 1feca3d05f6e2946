// The host's side of a table of masks on a device: which mask lies in which slot.
#include <nanobind/ndarray.h>

#include <cstdint>
#include <cstring>
#include <iterator>
#include <list>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bindings/bindings.hpp"

namespace constrain {
namespace {

using Known = nb::ndarray<int32_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Mask = nb::ndarray<const int32_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Numbers = std::vector<size_t>;

// Fletcher's sums, in lanes that the compiler can vectorise. A collision costs one comparison.
uint64_t fingerprint(const int32_t* mask, size_t words) {
  constexpr size_t kLanes = 8;  // One cache line of sums.
  constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
  uint64_t sums[kLanes] = {}, weighted[kLanes] = {}, hash = 0;
  size_t index = 0;
  for (; index + 2 * kLanes <= words; index += 2 * kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      uint64_t pair;
      std::memcpy(&pair, mask + index + 2 * lane, sizeof pair);
      sums[lane] += pair ^ (pair >> 32);
      weighted[lane] += sums[lane];
    }
  }
  const auto mix = [&](uint64_t value) { hash = (hash ^ (hash >> 29) ^ value) * kMixer; };
  for (; index < words; ++index) mix(static_cast<uint32_t>(mask[index]));
  for (uint64_t sum : sums) mix(sum);
  for (uint64_t sum : weighted) mix(sum);
  return hash;
}

class MaskSlots {
 public:
  explicit MaskSlots(Known known) : known_(std::move(known)), words_(known_.shape(1)) {}
  MaskSlots(const MaskSlots&) = delete;

  std::pair<Numbers, Numbers> place(const Mask& mask, const Numbers& rows) {
    if (mask.shape(1) != words_) throw nb::value_error("the mask has another width");
    // More rows than slots could evict one another.
    if (rows.size() > known_.shape(0)) throw nb::value_error("there are more rows than slots");
    for (size_t row : rows) {
      if (row >= mask.shape(0)) throw nb::index_error("a row is missing from the mask");
    }
    Numbers slots, rewritten;
    for (size_t row : rows) {
      const int32_t* words = mask.data() + row * words_;
      const uint64_t hash = fingerprint(words, words_);
      auto entry = find(hash, words);
      if (entry == recent_.end()) {
        entry = insert(hash, words);
        rewritten.push_back(entry->slot);
      }
      recent_.splice(recent_.end(), recent_, entry);
      slots.push_back(entry->slot);
    }
    return {std::move(slots), std::move(rewritten)};
  }

  void clear() {
    index_.clear();
    recent_.clear();
  }

 private:
  struct Entry {
    size_t slot;
    uint64_t hash;
  };
  using Position = std::list<Entry>::iterator;

  int32_t* stored(size_t slot) { return known_.data() + slot * words_; }

  Position find(uint64_t hash, const int32_t* words) {
    for (auto [each, end] = index_.equal_range(hash); each != end; ++each) {
      if (std::memcmp(stored(each->second->slot), words, 4 * words_) == 0) return each->second;
    }
    return recent_.end();
  }

  Position insert(uint64_t hash, const int32_t* words) {
    size_t slot = recent_.size();
    if (slot == known_.shape(0)) {
      slot = recent_.front().slot;
      auto stale = index_.equal_range(recent_.front().hash).first;
      while (stale->second != recent_.begin()) ++stale;
      index_.erase(stale);
      recent_.pop_front();
    }
    std::memmove(stored(slot), words, 4 * words_);
    recent_.push_back({slot, hash});
    return index_.emplace(hash, std::prev(recent_.end()))->second;
  }

  Known known_;
  size_t words_;
  std::list<Entry> recent_;  // Least recently used first.
  std::unordered_multimap<uint64_t, Position> index_;
};

}  // namespace

void bind_mask_slots(nb::module_& module) {
  nb::class_<MaskSlots>(module, "MaskSlots")
      .def(nb::init<Known>(), nb::arg("known").noconvert())
      .def("place", &MaskSlots::place, nb::arg("mask").noconvert(), nb::arg("rows"))
      .def("clear", &MaskSlots::clear);
}

}  // namespace constrain
