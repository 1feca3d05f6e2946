#include "json/fresh_values.hpp"

namespace constrain {

template <typename IsUsed>
std::optional<std::string> FreshValues::next(const Scanner& scanner, Cursor Listing::* which,
                                             const std::shared_ptr<const Frame>& parent,
                                             IsUsed is_used) {
  Listing& listing = listings_[{scanner.shape, scanner.rule}];
  Cursor& cursor = listing.*which;
  if (cursor.parent != parent) cursor = {parent, 0};
  for (; cursor.index < listing.values.size() || extend(listing, scanner); ++cursor.index) {
    if (!is_used(listing.values[cursor.index])) return listing.values[cursor.index];
  }
  return std::nullopt;
}

std::optional<std::string> FreshValues::first(const State& state, const Scanner& scanner) {
  return next(scanner, &Listing::unseen, state.frame->parent, [&](const std::string& value) {
    if (state.in_key) return stepper_.excluded(state, scanner, value);
    return state.frame->memory.contains(scanner.rule ? value : captured_number(value));
  });
}

std::optional<std::string> FreshValues::first_unmentioned(const State& state,
                                                          const Scanner& scanner) {
  const Frame* outermost = state.frame.get();
  while (outermost->is_captured) outermost = outermost->parent.get();
  return next(scanner, &Listing::unmentioned, outermost->parent, [&](const std::string& value) {
    return state.frame->mentioned().contains(scanner.rule ? value : captured_number(value));
  });
}

void FreshValues::rewind() {
  for (auto& entry : listings_) entry.second.unseen.index = entry.second.unmentioned.index = 0;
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
