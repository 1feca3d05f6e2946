// Caches that share one byte budget. When it is spent they all start again, which costs some time
// and nothing else: an entry that is in use stays alive, and any entry can be made anew.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "support/key.hpp"

namespace constrain {

class Cache;

class CacheBudget {
 public:
  explicit CacheBudget(size_t limit) : limit_(limit) {}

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

  template <typename Read>
  size_t locked(Read read) const {
    const std::lock_guard lock(mutex_);
    return read();
  }

  mutable std::mutex mutex_;  // Guards the caches too. Nothing slow happens under it but eviction.
  std::unordered_set<Cache*> caches_;
  size_t limit_, used_ = 0, evictions_ = 0;
};

class Cache {
 public:
  explicit Cache(CacheBudget& budget) : budget_(budget) {
    const std::lock_guard lock(budget_.mutex_);
    budget_.caches_.insert(this);
  }
  Cache(const Cache&) = delete;
  ~Cache() {
    const std::lock_guard lock(budget_.mutex_);
    budget_.caches_.erase(this);
    budget_.used_ -= used_;
  }

  // Each cache holds values of one type.
  template <typename Value>
  std::shared_ptr<const Value> find(const Key& key) const {
    const std::lock_guard lock(budget_.mutex_);
    const auto entry = entries_.find(key);
    return entry == entries_.end() ? nullptr
                                   : std::static_pointer_cast<const Value>(entry->second.value);
  }

  // Replaces any value that the key has.
  void store(const Key& key, std::shared_ptr<const void> value, size_t bytes) {
    constexpr size_t kOverhead = 160;
    bytes += key.bytes() + kOverhead;
    const std::lock_guard lock(budget_.mutex_);
    if (bytes > budget_.limit_ - budget_.used_) {
      for (Cache* cache : budget_.caches_) cache->entries_.clear(), cache->used_ = 0;
      budget_.used_ = 0;
      ++budget_.evictions_;
      if (bytes > budget_.limit_) return;
    }
    Entry& entry = entries_[key];
    used_ += bytes - entry.bytes;
    budget_.used_ += bytes - entry.bytes;
    entry = {std::move(value), bytes};
  }

 private:
  struct Entry {
    std::shared_ptr<const void> value;
    size_t bytes = 0;
  };

  CacheBudget& budget_;
  std::unordered_map<Key, Entry, Key::Hash> entries_;
  size_t used_ = 0;
};

}  // namespace constrain
