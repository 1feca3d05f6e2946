// Strings and numbers that an object or a unique array does not have yet, shortest first.
#pragma once

#include <map>
#include <set>

#include "json/stepper.hpp"

namespace constrain {

// An ending may need many new keys or items. Listing a rule's values once, and going on from the
// last one taken, makes that linear.
class FreshValues {
 public:
  explicit FreshValues(const Stepper& stepper) : stepper_(stepper) {}

  // What a value has to differ from: the keys or items of its container, or all the scalars in the
  // unique arrays around it.
  enum Among : uint8_t { kMembers, kMentioned };
  // The characters of the first new value, for a state at the start of a scalar.
  std::optional<std::string> first(const State& state, const Scanner& scanner,
                                   Among among = kMembers);
  // Call this whenever a memory may have shrunk.
  void rewind();

 private:
  // The values before `index` are used up in the container whose parent this is.
  struct Cursor {
    std::shared_ptr<const Frame> parent;
    size_t index = 0;
  };
  struct Listing {
    std::vector<std::string> values;
    size_t asked = 0;
    std::array<Cursor, 2> cursors;
  };
  bool extend(Listing& listing, const Scanner& scanner) const;

  const Stepper& stepper_;
  std::map<std::pair<int32_t, const TextRule*>, Listing> listings_;
};

}  // namespace constrain
