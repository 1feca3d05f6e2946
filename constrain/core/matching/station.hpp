// The states that outputs have been in, and the tokens that led from one to another.
//
// A machine works out each step from the token's bytes, and each mask's key from the state. Outputs
// of one grammar mostly take the same ways, so equal states are kept once, as a *station*, which
// holds what is known of it. A step that was taken before is then one lookup, and its mask none.
#pragma once

#include "masks/cache.hpp"
#include "matching/machine.hpp"
#include "support/written_once.hpp"

namespace constrain {

// Only a state that has an ending gets one.
struct Station {
  struct KnownMask {
    std::shared_ptr<const Mask> mask;  // The one without a limit, for any token but the first.
    Cost base;                         // See `Machine::describe`.
  };

  Station(StatePointer state, const OpenValues& open_values, uint32_t depth)
      : state(std::move(state)), open_values(open_values), depth(depth) {}

  const uint64_t identity = new_identity();
  mutable WrittenOnce<KnownMask> known;
  const StatePointer state;
  const OpenValues open_values;
  const uint32_t depth;  // The tokens on the way by which it was first reached.
};
using StationPointer = std::shared_ptr<const Station>;

class Stations {
 public:
  Stations(const Machine& machine, CacheBudget& budget)
      : machine_(machine), cache_(budget, Cache::kMinor) {}

  // Each of these may return null, and the state then has to do without.
  StationPointer start() const;
  StationPointer find(const MachineState& state) const;
  StationPointer after(const Station& station, Token token, bool first) const {
    return cache_.find<Station>(step_key(station.identity, token, first));
  }
  // Notes that the token leads to the state.
  StationPointer connect(const Station& station, Token token, bool first, StatePointer state) const;

 private:
  // A step of plain JSON is about as quick to work out as to keep.
  bool are_worth_keeping() const { return machine_.may_search(); }
  static Key step_key(uint64_t station, Token token, bool first) {
    Key key;
    key.add(station), key.add_pair(token, first);
    return key;
  }
  StationPointer store(const Key& step, StatePointer state, uint32_t depth) const;

  const Machine& machine_;
  mutable Cache cache_;  // The key of a state begins with zero, and that of a step never does.
};

}  // namespace constrain
