#include "matching/station.hpp"

namespace constrain {
namespace {

// An output that has met so many new states in a row counts something, such as the items of a long
// array, and no other is likely to follow it.
constexpr uint32_t kDeepest = 512;
// About what a state holds besides the lists that are also in its key.
constexpr size_t kStateBytes = 512;

}  // namespace

StationPointer Stations::start() const {
  if (!are_worth_keeping()) return nullptr;
  const Key step = step_key(UINT64_MAX, 0, true);
  const StationPointer known = cache_.find<Station>(step);
  return known ? known : store(step, machine_.start(), 0);
}

StationPointer Stations::find(const MachineState& state) const {
  if (!are_worth_keeping()) return nullptr;
  Key key;
  key.add(0);
  return machine_.describe(state, Detail::kAll, key) ? cache_.find<Station>(key) : nullptr;
}

StationPointer Stations::connect(const Station& station, Token token, bool first,
                                 StatePointer state) const {
  if (station.depth == kDeepest) return nullptr;
  return store(step_key(station.identity, token, first), std::move(state), station.depth + 1);
}

StationPointer Stations::store(const Key& step, StatePointer state, uint32_t depth) const {
  Key key;
  key.add(0);
  if (!machine_.describe(*state, Detail::kAll, key)) return nullptr;
  StationPointer station = cache_.find<Station>(key);
  if (!station) {
    if (!machine_.fits(*state, Budget())) return nullptr;
    const OpenValues open = machine_.open_values(*state);
    station = std::make_shared<const Station>(std::move(state), open, depth);
    cache_.store(key, station, sizeof(Station) + kStateBytes + 16 * key.size());
  }
  cache_.store(step, station, 0);
  return station;
}

}  // namespace constrain
