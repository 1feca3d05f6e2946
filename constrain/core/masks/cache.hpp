// Caches that share one byte budget. When it is spent they all start again, which costs some time
// and nothing else: an entry that is in use stays alive, and any entry can be made anew.
//
// *Minor* caches hold what is quick to make anew and has no end. They have a small share of the
// budget, and start again by themselves, so that they do not push the others out.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "support/key.hpp"

namespace constrain {

class Cache;

class CacheBudget {
 public:
  explicit CacheBudget(size_t limit) : limit_(limit) {
    const std::lock_guard lock(all().mutex);
    all().budgets.insert(this);
  }
  ~CacheBudget() {
    const std::lock_guard lock(all().mutex);
    all().budgets.erase(this);
  }

  // These go around a fork of the process, so that the child gets no lock from another thread.
  static void lock_all() {
    all().mutex.lock();
    for (CacheBudget* budget : all().budgets) budget->mutex_.lock();
  }
  static void unlock_all() {
    for (CacheBudget* budget : all().budgets) budget->mutex_.unlock();
    all().mutex.unlock();
  }

  size_t limit() const { return limit_; }
  size_t used() const {
    return locked([&] { return used_; });
  }
  // How often the caches have been emptied.
  size_t evictions() const {
    return locked([&] { return evictions_; });
  }

 private:
  friend class Cache;

  struct Registry {
    std::mutex mutex;
    std::unordered_set<CacheBudget*> budgets;
  };
  // It is never destroyed, since a budget may outlive the statics.
  static Registry& all() {
    static auto* registry = new Registry;
    return *registry;
  }

  template <typename Read>
  size_t locked(Read read) const {
    const std::lock_guard lock(mutex_);
    return read();
  }

  mutable std::mutex mutex_;  // Guards the caches too. Nothing slow happens under it but eviction.
  std::unordered_set<Cache*> caches_;
  size_t limit_, used_ = 0, used_by_minor_ = 0, evictions_ = 0;
};

class Cache {
 public:
  enum Rank : uint8_t { kMajor, kMinor };

  explicit Cache(CacheBudget& budget, Rank rank = kMajor) : budget_(budget), rank_(rank) {
    const std::lock_guard lock(budget_.mutex_);
    budget_.caches_.insert(this);
  }
  Cache(const Cache&) = delete;
  ~Cache() {
    const std::lock_guard lock(budget_.mutex_);
    budget_.caches_.erase(this);
    count(-used_);
  }

  // Each cache holds values of one type.
  template <typename Value>
  std::shared_ptr<const Value> find(const Key& key) const {
    const std::lock_guard lock(budget_.mutex_);
    if (slots_.empty()) return nullptr;
    return std::static_pointer_cast<const Value>(slots_[slot_of(key)].value);
  }

  // Replaces any value that the key has.
  void store(const Key& key, std::shared_ptr<const void> value, size_t bytes) {
    // Both vectors may be half unused, besides the empty slots and the value's own allocations.
    bytes += 16 * key.size() + 4 * sizeof(Slot) + 64;
    const std::lock_guard lock(budget_.mutex_);
    if (const size_t share = budget_.limit_ / kMinorShare;
        rank_ == kMinor && bytes > share - budget_.used_by_minor_) {
      if (bytes > share) return;
      for (Cache* cache : budget_.caches_) {
        if (cache->rank_ == kMinor) cache->clear();
      }
    }
    if (bytes > budget_.limit_ - budget_.used_) {
      for (Cache* cache : budget_.caches_) cache->clear();
      ++budget_.evictions_;
      if (bytes > budget_.limit_) return;
    }
    if (2 * (filled_ + 1) > slots_.size()) grow();
    Slot& slot = slots_[slot_of(key)];
    if (!slot.value) {
      slot = {nullptr, key_words_.size(), 0, static_cast<uint32_t>(Key::Hash{}(key)), key.size()};
      key_words_.insert(key_words_.end(), key.begin(), key.end());
      ++filled_;
    }
    count(bytes - slot.bytes);
    slot.value = std::move(value), slot.bytes = bytes;
  }

 private:
  // The table is flat, because a lookup's time is mostly that of the memory it touches.
  struct Slot {
    std::shared_ptr<const void> value;  // Null in an empty slot.
    size_t key_offset, bytes;
    uint32_t hash, key_size;
  };
  static constexpr size_t kFirstSlots = 64;  // Small, since a table doubles as it fills.
  static constexpr size_t kMinorShare = 16;

  // A decrease wraps around.
  void count(size_t added) {
    used_ += added, budget_.used_ += added;
    if (rank_ == kMinor) budget_.used_by_minor_ += added;
  }

  // The slot that has the key, or the empty one that it would get.
  size_t slot_of(const Key& key) const {
    const auto hash = static_cast<uint32_t>(Key::Hash{}(key));
    for (size_t index = hash;; ++index) {
      const Slot& slot = slots_[index &= slots_.size() - 1];
      if (!slot.value ||
          (slot.hash == hash && slot.key_size == key.size() &&
           std::equal(key.begin(), key.end(), key_words_.data() + slot.key_offset))) {
        return index;
      }
    }
  }

  void grow() {
    std::vector<Slot> larger(std::max(kFirstSlots, 2 * slots_.size()));
    for (Slot& slot : slots_) {
      if (!slot.value) continue;
      size_t index = slot.hash;
      while (larger[index &= larger.size() - 1].value) ++index;
      larger[index] = std::move(slot);
    }
    slots_ = std::move(larger);
  }

  void clear() {
    slots_ = std::vector<Slot>();
    key_words_ = std::vector<uint64_t>();
    filled_ = 0, count(-used_);
  }

  CacheBudget& budget_;
  const Rank rank_;
  std::vector<Slot> slots_;
  std::vector<uint64_t> key_words_;
  size_t filled_ = 0, used_ = 0;
};

}  // namespace constrain
