#include "json/fresh_values.hpp"

namespace constrain {

std::optional<std::string> FreshValues::first(const State& state, const Scanner& scanner,
                                              Among among) {
  const Frame &frame = *state.frame, *holder = &frame;
  while (among == kMentioned && holder->is_captured) holder = holder->parent.get();
  const StringSet& used = among == kMentioned ? frame.mentioned() : frame.memory;
  Listing& listing = listings_[{scanner.shape, scanner.rule}];
  Cursor& cursor = listing.cursors[among];
  if (cursor.parent != holder->parent) cursor = {holder->parent, 0};
  for (; cursor.index < listing.values.size() || extend(listing, scanner); ++cursor.index) {
    const std::string& value = listing.values[cursor.index];
    const bool is_used = state.in_key
                             ? stepper_.excluded(state, scanner, value)
                             : used.contains(scanner.rule ? value : captured_number(value));
    if (!is_used) return value;
  }
  return std::nullopt;
}

void FreshValues::rewind() {
  for (auto& entry : listings_) entry.second.cursors = {};
}

// The listing grows by fixed steps and is only appended to, so its order does not depend on who
// asked before.
bool FreshValues::extend(Listing& listing, const Scanner& scanner) const {
  std::vector<std::string>& values = listing.values;
  const size_t known = values.size();
  if (known < listing.asked) return false;
  listing.asked = std::max<size_t>(2, 4 * listing.asked);
  const std::set<std::string> listed(values.begin(), values.end());
  const auto is_listed = [&](const std::string& value) { return listed.count(value) > 0; };
  const std::vector<std::string> more =
      scanner.rule
          ? stepper_.speller.unused_strings(*scanner.rule, listing.asked - known, is_listed)
          : stepper_.tables.shapes[scanner.shape].number->endings("", listing.asked);
  std::remove_copy_if(more.begin(), more.end(), std::back_inserter(values), is_listed);
  return values.size() > known;
}

}  // namespace constrain
