// Stepping where members have to differ.
//
// A set refuses a byte as soon as its open scalar can only repeat an item, and counts what it still
// owes. An item that is a container is safe once it holds a scalar that no earlier item does, or
// while it can still get such a string. What is left is marked as needing a search.
#include "json/stepper.hpp"

namespace constrain {

void Stepper::mark_searches(Frame& frame) const {
  const Shape& first = tables.shapes[frame.threads[0].shape];
  frame.is_set = frame.threads.size() == 1 && first.is_set;
  frame.can_add_new_string = frame.began_in_possible_repeat && !frame.holds_new_scalar;
  frame.doubt = frame.parent->doubt == Doubt::kToClose ? Doubt::kToClose : Doubt::kNone;
  const auto raise = [&](bool holds, Doubt doubt) {
    if (holds) frame.doubt = std::max(frame.doubt, doubt);
  };
  for (const Thread& thread : frame.threads) {
    const Progress progress(tables, frame, thread);
    raise(progress.needs_search_to_close(), Doubt::kToClose);
    raise(progress.shape.unique && !frame.is_set, Doubt::kEverywhere);
    frame.can_add_new_string = frame.can_add_new_string && progress.new_string();
  }
  raise(frame.may_repeat(), Doubt::kButNewString), raise(frame.can_add_new_string, Doubt::kAtKeys);
  if (!frame.is_set || frame.memory.empty() || frame.count <= first.minimum) return;
  const Node& items = tables.nodes[first.items[0][0].node];
  raise(items.has_containers && !items.endless_text, Doubt::kAtNextItem);
}

bool Stepper::drop_repeats(State& state) const {
  if (!state.must_differ()) return !state.scanners.empty();
  const Frame& frame = *state.frame;
  state.scanners.retain([&](const Scanner& scanner) {
    const Kind kind = tables.shapes[scanner.shape].kind;
    if (kind == Kind::kNumber) return number_ending(frame, scanner.shape, state.text).has_value();
    if (kind < Kind::kNumber) return !frame.memory.contains(captured_keyword(kind));
    return scanner.rule ? has_unused_ending(state, scanner)
                        : any_word(state, scanner, scanner.span);
  });
  return !state.scanners.empty();
}

bool Stepper::any_scalar_item(const State& state,
                              const std::function<bool(const State&)>& visit) const {
  for (const int32_t shape : tables.nodes[state.frame->threads[0].node].cheapest_first) {
    if (tables.shapes[shape].is_container()) continue;
    State begun = state;
    if (begin_value(begun, {shape}) && drop_repeats(begun) && visit(begun)) return true;
  }
  return false;
}

std::optional<std::string> Stepper::number_ending(const Frame& frame, int32_t shape,
                                                  std::string_view text) const {
  const NumberRule& rule = *tables.shapes[shape].number;
  if (frame.is_set && !frame.memory.empty()) {
    return rule.unused_ending(text, frame.memory.size(), [&](double value) {
      return frame.memory.contains(captured_number(value));
    });
  }
  std::vector<std::string> endings = rule.endings(text, 1);
  if (endings.empty()) return std::nullopt;
  return std::move(endings[0]);
}

bool Stepper::has_unused_ending(const State& state, const Scanner& scanner) const {
  if (scanner.rule->endless()) return true;
  // A mask takes the item before this one as anonymous, and has to hear what it could have been.
  const StringSet& memory = state.frame->memory;
  const bool logs = log && !state.in_key && memory.contains(kAnonymousString);
  if (!logs && tables.shapes[scanner.shape].words.with_prefix(state.text).empty() &&
      !memory.has_prefix(state.text)) {
    return true;
  }
  if (!state.decoder.pending() && scanner.rule->has_many_endings(scanner.state, state.length)) {
    return true;
  }
  return speller.any_ending(*scanner.rule, state.place(scanner), [&](const std::string& ending) {
    if (logs) log->push_back(state.text + ending);
    return !excluded(state, scanner, state.text + ending);
  });
}

// The values of the pool that are still unused never cost more than those that the array owes.
// That stays so if an item strikes off nothing dearer than itself.
void Stepper::strike_off_item(Frame& frame, const State& state, const std::string& captured) const {
  // A mask judges all the strings of a rule as one, so which of them it was may not matter.
  const bool is_known =
      captured != kAnonymousNumber &&
      !has_any(state.scanners, [](const Scanner& scanner) { return scanner.rule; });
  for (const Thread& thread : frame.threads) {
    const Pool* pool = tables.shapes[thread.shape].pool.get();
    if (!pool) continue;
    uint64_t* const owed = frame.marks.begin() + thread.position;
    const size_t tiers = pool->tier_sizes.size();
    size_t tier = 0;
    if (is_known && !pool->tiers.empty()) {
      const auto found = pool->tiers.find(captured);
      tier = found == pool->tiers.end() ? tiers - 1 : found->second;
    }
    while (tier > 0 && owed[tier] == 0) --tier;
    while (tier < tiers && owed[tier] == 0) ++tier;
    if (tier < tiers) --owed[tier];
  }
}

}  // namespace constrain
