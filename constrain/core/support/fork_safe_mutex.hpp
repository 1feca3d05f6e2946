// A mutex that no other thread holds while the process forks, so that the child can take it.
#pragma once

#include <mutex>
#include <unordered_set>

namespace constrain {

class ForkSafeMutex {
 public:
  ForkSafeMutex() {
    const std::lock_guard lock(all().mutex);
    all().members.insert(this);
  }
  ~ForkSafeMutex() {
    const std::lock_guard lock(all().mutex);
    all().members.erase(this);
  }

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

  // These go around a fork of the process.
  static void lock_all() {
    all().mutex.lock();
    for (ForkSafeMutex* member : all().members) member->lock();
  }
  static void unlock_all() {
    for (ForkSafeMutex* member : all().members) member->unlock();
    all().mutex.unlock();
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::unordered_set<ForkSafeMutex*> members;
  };
  // It is never destroyed, since a mutex may outlive the statics.
  static Registry& all() {
    static auto* registry = new Registry;
    return *registry;
  }

  std::mutex mutex_;
};

}  // namespace constrain
