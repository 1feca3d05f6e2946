#include "automaton/fresh_values.hpp"

namespace constrain {

std::optional<std::string> FreshValues::first(const State& state, const Scanner& scanner) {
  Listing& listing = listings_[{scanner.shape, scanner.rule}];
  if (listing.parent != state.frame->parent)
    listing.parent = state.frame->parent, listing.cursor = 0;
  for (; listing.cursor < listing.values.size() || extend(listing, scanner); ++listing.cursor) {
    const std::string& value = listing.values[listing.cursor];
    const bool used = state.in_key
                          ? stepper_.excluded(state, scanner, value)
                          : state.frame->memory.contains(scanner.rule ? captured_string(value)
                                                                      : captured_number(value));
    if (!used) return value;
  }
  return std::nullopt;
}

void FreshValues::rewind() {
  for (auto& entry : listings_) entry.second.cursor = 0;
}

// The listing grows by fixed steps and is only appended to, so its order does not depend on who
// asked before.
bool FreshValues::extend(Listing& listing, const Scanner& scanner) const {
  const size_t known = listing.values.size();
  if (known < listing.asked) return false;
  listing.asked = std::max<size_t>(2, 4 * listing.asked);
  std::set<std::string> listed(listing.values.begin(), listing.values.end());
  const auto add = [&](const std::string& value) {
    if (listed.insert(value).second) listing.values.push_back(value);
    return listing.values.size() >= listing.asked;
  };
  if (scanner.rule) {
    stepper_.speller.any_ending(*scanner.rule, {0, 0, {}}, add);
  } else {
    const NumberRule& rule = *stepper_.tables.shapes[scanner.shape].number;
    for (const std::string& value : rule.endings("", listing.asked)) add(value);
  }
  return listing.values.size() > known;
}

}  // namespace constrain
