#include "json/moves.hpp"

namespace constrain {
namespace {

using Action = Move::Action;

// Ranks that outweigh any cost in tokens.
constexpr int64_t kTier = int64_t{1} << 40;

std::vector<Move> best_first(std::vector<std::pair<int64_t, Move>> ranked, size_t wanted) {
  const auto better = [](const auto& left, const auto& right) { return left.first < right.first; };
  if (wanted == 1 && !ranked.empty())
    return {std::min_element(ranked.begin(), ranked.end(), better)->second};
  std::vector<Move> moves;
  std::stable_sort(ranked.begin(), ranked.end(), better);
  for (auto& entry : ranked) moves.push_back(std::move(entry.second));
  return moves;
}

// Whether another thread does all that this one could, before the member's value begins.
bool is_outdone(const Tables& tables, const State& state, const Thread& thread) {
  const Frame& frame = *state.frame;
  const Progress progress(tables, frame, thread);
  if (frame.is_captured || progress.shape.quotas.empty()) return false;
  if (!frame.is_object) {
    // Past a tuple the order of items is free, so those that are needed may as well come first.
    return state.phase == Phase::kValue && !thread.helps && progress.unmet_quotas() &&
           frame.count >= static_cast<int64_t>(progress.shape.items.size());
  }
  return has_any(frame.threads, [&](const Thread& other) {
    return other.shape == thread.shape && other.counts != thread.counts &&
           progress.shape.as_good(other.counts, thread.counts);
  });
}

// Another order of the same keys makes no new item, and only puts off a key that fails.
bool required_key_goes_first(const Tables& tables, const State& state, const Scanner& scanner) {
  return !tables.orders_all_keys() && state.offset == 0 && !state.decoder.pending() &&
         state.frame->threads[scanner.thread].missing > 0;
}

}  // namespace

int64_t Moves::cost(const Member& member, int32_t room) const {
  int64_t least = kUnbounded;
  for (const Option option : member) least = std::min(least, tables_.price(option.node, room));
  return least;
}

std::vector<Move> Moves::from(const State& state, size_t wanted) const {
  const Frame& frame = *state.frame;
  Ranked ranked;
  if (state.in_scalar()) {
    for (uint32_t scanner = 0; scanner < state.scanners.size(); ++scanner) {
      rank_endings(state, scanner, wanted, ranked);
    }
    return best_first(std::move(ranked), wanted);
  }
  if (state.phase == Phase::kKeyword)
    return {{Action::kWrite, std::string(stepper_.keyword_rest(state))}};
  if (frame.threads.size() > 1) {
    for (int32_t thread = 0; thread < static_cast<int32_t>(frame.threads.size()); ++thread) {
      if (is_outdone(tables_, state, frame.threads[thread])) continue;
      ranked.push_back(
          {remaining_cost(state, frame.threads[thread]), {Action::kChooseThread, "", thread}});
    }
    return best_first(std::move(ranked), wanted);
  }
  if (state.phase == Phase::kKey) return {{Action::kWrite, "\""}};
  if (state.phase == Phase::kColon) return {{Action::kWrite, ":"}};

  std::vector<Move> moves;
  if (state.phase == Phase::kValue) {
    for (const int32_t shape : tables_.nodes[frame.threads[0].node].cheapest_first) {
      if (tables_.shapes[shape].height > frame.room) continue;
      moves.push_back({Action::kBeginValue, "", shape});
      if (wanted == 1) break;
    }
    return moves;
  }
  const Progress progress(tables_, frame, frame.threads[0]);
  const bool opened = state.phase == Phase::kOpened;
  if (opened && !progress.shape.witness.empty()) {
    moves.push_back({Action::kWrite, progress.shape.witness.substr(1)});
  } else if (progress.may_close()) {
    moves.push_back({Action::kWrite, frame.is_object ? "}" : "]"});
  }
  if ((moves.empty() || wanted > 1) && worth_another_member(state)) {
    moves.push_back(!opened           ? Move{Action::kWrite, ","}
                    : frame.is_object ? Move{Action::kWrite, "\""}
                                      : Move{Action::kBeginItem, ""});
  }
  return moves;
}

bool Moves::in_unique_array(const State& state) const {
  const Frame& frame = *state.frame;
  return frame.capture && frame.threads.size() == 1 &&
         tables_.shapes[frame.threads[0].shape].unique;
}

bool Moves::worth_another_member(const State& state) const {
  const Frame& frame = *state.frame;
  const Thread& thread = frame.threads[0];
  const Progress progress(tables_, frame, thread);
  // In a unique array that already has `[1]`, the next `[1` needs one more member to differ.
  if (progress.may_close()) return frame.is_captured;
  const Shape& shape = progress.shape;
  // Otherwise some later member has to count towards each quota that is unmet.
  uint32_t unmet = progress.unmet_quotas();
  const auto meet = [&](const Member& member) {
    for (const Option option : member) unmet &= progress.usable(option) ? ~option.quotas : unmet;
  };
  if (!frame.is_object && frame.count < shape.tuple_size()) return true;
  if (!frame.is_object) meet(shape.items.back());
  for (const KeyClass& key_class : shape.classes) {
    const Scanner scanner{key_class.rule.get(), 0, {}, thread.shape, 0, 0};
    State at_key;
    at_key.frame = state.frame;
    if (unmet && stepper_.has_unused_ending(at_key, scanner)) meet(key_class.member);
  }
  for (uint32_t property = 0; unmet && property < shape.properties.size(); ++property) {
    if (!progress.written(property)) meet(shape.properties[property].member);
  }
  return !unmet;
}

int64_t Moves::remaining_cost(const State& state, const Thread& thread) const {
  const Frame& frame = *state.frame;
  const Progress progress(tables_, frame, thread);
  const Shape& shape = progress.shape;
  if (state.phase == Phase::kOpened) return shape.price(frame.room + 1).tokens;
  const bool pending = state.phase == Phase::kValue || state.phase == Phase::kColon;
  int64_t total = pending ? tables_.price(thread.node, frame.room) : 0;
  total = plus(total, thread.unwritten.tokens);
  const int64_t filler = frame.is_object ? 4 : plus(1, cost(shape.item(frame.count), frame.room));
  total = plus(total, times(progress.shortfall(), filler));
  for (const Quota& quota : shape.quotas)
    total = plus(total, times(quota.need(thread.counts), 1 << 16));
  return total;
}

std::vector<Move> Moves::scalar_endings(const State& state, int32_t scanner, size_t wanted) const {
  Ranked ranked;
  rank_endings(state, scanner, wanted, ranked);
  return best_first(std::move(ranked), wanted);
}

// Keys that the object needs come first. A key that it can do without has no rank, unless nothing
// is needed: the search would only add such keys for ever.
std::optional<int64_t> Moves::rank_member(const State& state, const Scanner& scanner,
                                          const Member& member, bool required) const {
  const Frame& frame = *state.frame;
  const Progress progress(tables_, frame, frame.threads[scanner.thread]);
  const bool begun = state.offset > 0 || state.decoder.pending();
  if (!required && required_key_goes_first(tables_, state, scanner)) return std::nullopt;
  const uint32_t unmet = progress.unmet_quotas();
  const int64_t tokens = std::min(cost(member, frame.room), kTier / 2);
  for (const Option option : member) {
    if (option.quotas & unmet && progress.usable(option))
      return scanner.rule ? kTier + tokens : tokens;
  }
  if (required) return 2 * kTier;
  if (unmet && !begun && !frame.is_captured) return std::nullopt;
  return 3 * kTier + tokens;
}

// One new scalar sets an item apart from all before it, which spares trying their values in turn.
bool Moves::rank_new_scalar(const State& state, int32_t index, size_t wanted,
                            Ranked& ranked) const {
  const Scanner& scanner = state.scanners[index];
  const Frame& frame = *state.frame;
  const bool is_listed = scanner.rule || state.phase == Phase::kNumber;
  if (!frame.is_captured || !frame.began_in_possible_repeat || frame.holds_new_scalar ||
      state.in_key || !is_listed || !state.text.empty() || state.decoder.pending()) {
    return false;
  }
  if (wanted > 1) rewind();
  std::optional<std::string> value = fresh_.first(state, scanner, FreshValues::kMentioned);
  if (!value) return false;
  if (scanner.rule)
    value = stepper_.speller.spell_ending(*scanner.rule, state.place(scanner), *value);
  // The vocabulary may lack its characters, where it has those of an older value.
  if (stepper_.speller.cost(*value) > static_cast<int64_t>(value->size())) return false;
  ranked.push_back({-1, {Action::kEndScalar, std::move(*value), index}});
  return true;
}

void Moves::rank_endings(const State& state, int32_t index, size_t wanted, Ranked& ranked) const {
  if (rank_new_scalar(state, index, wanted, ranked) && wanted == 1) return;
  const Scanner& scanner = state.scanners[index];
  const Shape& shape = tables_.shapes[scanner.shape];
  const Frame& frame = *state.frame;
  const bool takes_fresh = wanted == 1 && state.text.empty() && !state.decoder.pending() &&
                           (state.in_key || in_unique_array(state));
  if (state.phase == Phase::kNumber) {
    std::vector<std::string> endings;
    if (!takes_fresh) {
      endings = shape.number->endings(state.text, stepper_.speller.numbers_to_try(wanted));
    } else if (const auto value = fresh_.first(state, scanner)) {
      endings.push_back(*value);
    }
    for (std::string& ending : endings) {
      const int64_t cost = stepper_.speller.cost(ending);
      ranked.push_back({cost, {Action::kEndScalar, std::move(ending), index}});
    }
    return;
  }
  if (!scanner.rule) return rank_words(state, index, wanted, ranked);

  std::optional<int64_t> rank = 0;
  if (state.in_key)
    rank = rank_member(state, scanner, shape.classes[scanner.key_class].member, false);
  if (!rank) return;
  // One new key of a class is as good as another, unless the object is in a unique array.
  const size_t goal = ranked.size() + (state.in_key && !frame.is_captured ? 1 : wanted);
  const TextPlace place = state.place(scanner);
  const auto offer = [&](const std::string& ending) {
    if (state.keeps_text) {
      const std::string text = state.text + ending;
      if (stepper_.log) stepper_.log->push_back(text);
      if (state.in_key && stepper_.excluded(state, scanner, text)) return false;
      if (in_unique_array(state) && frame.memory.contains(text)) return false;
    }
    ranked.push_back(
        {*rank + static_cast<int64_t>(ending.size() ? 1 : 0),
         {Action::kEndScalar, stepper_.speller.spell_ending(*scanner.rule, place, ending), index}});
    return ranked.size() == goal;
  };
  if (!takes_fresh) {
    stepper_.speller.any_ending(*scanner.rule, place, offer);
  } else if (const auto value = fresh_.first(state, scanner)) {
    offer(*value);
  }
}

void Moves::rank_words(const State& state, int32_t index, size_t wanted, Ranked& ranked) const {
  const Scanner& scanner = state.scanners[index];
  const Shape& shape = tables_.shapes[scanner.shape];
  const Speller& speller = stepper_.speller;
  const size_t first = ranked.size();
  const auto add = [&](uint32_t rank, int64_t base, bool by_length) {
    const std::string& word = shape.words[rank];
    if (!speller.continues_with(state.decoder, word, state.offset)) return;
    const std::string_view rest = std::string_view(word).substr(state.offset);
    int64_t order = base;
    if (by_length)
      order += shape.words_may_escape ? speller.cost(speller.spell(rest)) : speller.cost(rest);
    if (wanted == 1 && ranked.size() > first && order >= ranked.back().first) return;
    ranked.push_back({order, {Action::kEndScalar, speller.spell(rest, state.decoder), index}});
  };
  if (!state.in_key) {
    for (uint32_t rank = scanner.span.begin; rank < scanner.span.end; ++rank) {
      if (!in_unique_array(state) || !state.frame->memory.contains(shape.words[rank])) {
        add(rank, 0, true);
      }
    }
    return;
  }
  const Progress progress(tables_, *state.frame, state.frame->threads[scanner.thread]);
  progress.any_property(scanner.span, [&](uint32_t property) {
    const Property& declared = shape.properties[property];
    if (const auto rank = rank_member(state, scanner, declared.member, declared.required)) {
      add(declared.rank, *rank, !declared.required);
    }
    if (required_key_goes_first(tables_, state, scanner)) return ranked.size() > first;
    return wanted == 1 && shape.quotas.empty() && declared.required && ranked.size() > first &&
           ranked.back().first == 2 * kTier;
  });
}

bool Moves::apply(State& state, const Move& move, std::string& text) const {
  text += move.bytes;
  switch (move.action) {
    case Action::kWrite:
      return stepper_.step(state, move.bytes);
    case Action::kEndScalar:
      state.scanners.keep_only(move.choice);
      if (!stepper_.step(state, move.bytes)) return false;
      if (state.phase == Phase::kNumber) return stepper_.end_number(state);
      if (tables_.quoted) text += '"';
      return stepper_.end_string(state);
    case Action::kChooseThread:
      state.frame = stepper_.only(*state.frame, move.choice);
      return true;
    case Action::kBeginItem:
      return stepper_.begin_item(state);
    default:
      const Kind kind = tables_.shapes[move.choice].kind;
      if (kind > Kind::kNumber)
        text += kind == Kind::kObject ? '{' : kind == Kind::kArray ? '[' : '"';
      return stepper_.begin_value(state, {move.choice});
  }
}

}  // namespace constrain
