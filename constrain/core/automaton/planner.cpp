#include "automaton/planner.hpp"

namespace constrain {
namespace {

using Status = Ending::Status;

// A search is abandoned after this many steps back without finishing a member for good.
constexpr int64_t kPatience = 3000, kPatiencePerItem = 100;
// It is also abandoned when going back has made and listed this many moves in all.
constexpr int64_t kMostRetries = 300'000;
// A search remembers the ending after its first few values only; later ones are seldom met again.
constexpr size_t kRemembered = 3;
// After this many readings of a scalar, the shortest ending so far will do if it fits.
constexpr uint32_t kReadingsCompared = 64;

const Ending kNoEnding{Status::kNone, ""};

// About the steps that one move from the state takes.
int64_t weight_of(const State& state) {
  int64_t weight = 8 + state.frame->threads.size();
  // A value that is remembered copies a path of each set.
  for (size_t left = state.frame->memory.size() + state.frame->mentioned.size(); left; left /= 2) {
    weight += 6;
  }
  for (const Scanner& scanner : state.scanners) {
    weight += 1 + (state.in_key ? 0 : scanner.span.end - scanner.span.begin);
  }
  return weight;
}

// The numbers of a JSON text that begins outside any string, as they are captured.
std::unordered_set<std::string> numbers_in(std::string_view text) {
  std::unordered_set<std::string> numbers;
  for (size_t at = 0; at < text.size();) {
    std::string number;
    while (at < text.size() && continues_number(number, text[at])) number += text[at++];
    if (!number.empty()) {
      numbers.insert(captured_number(number));
    } else if (text[at++] == '"') {
      while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
      ++at;
    }
  }
  return numbers;
}

// How many values a choice may have to try before one is new.
size_t tries_at(const State& state) {
  size_t tries = 8;
  for (const Frame* frame = state.frame.get(); frame->owes || frame->captures_members;
       frame = frame->parent.get()) {
    tries += frame->memory.size();
  }
  return tries;
}

// Whether the state surely has an ending, so that a search for liveness alone can stop.
bool is_safe(const Tables& tables, const State& state) {
  const Frame& frame = *state.frame;
  return !state.guarded() || (state.phase == Phase::kAfter && !frame.parent->guarded &&
                              tables.shapes[frame.threads[0].shape].plentiful_items);
}

// No ending of the innermost value is shorter, which spares writing out a hopelessly long one.
int64_t least_bytes(const Tables& tables, const State& state) {
  const Frame& frame = *state.frame;
  if (state.phase == Phase::kString && state.scanners.size() == 1 && state.scanners[0].rule) {
    return state.scanners[0].rule->shortest_ending(state.scanners[0].state, state.length);
  }
  const bool between_members = state.phase == Phase::kOpened || state.phase == Phase::kAfter;
  if (!between_members || frame.threads.size() > 1) return 0;
  const Shape& shape = tables.shapes[frame.threads[0].shape];
  int64_t members = std::max<int64_t>(shape.minimum - frame.count, 0);
  for (const Quota& quota : shape.quotas) {
    members = std::max(members, quota.minimum - quota.count(frame.threads[0].counts));
  }
  return times(members, frame.is_object ? 5 : 2);
}

// Whether `key_of` the frame is all that the rest of the document depends on.
bool is_checkpoint(const State& state) {
  return state.phase == Phase::kAfter && !state.frame->captures_members;
}

int64_t patience_at(const State& state) {
  return kPatience + kPatiencePerItem * static_cast<int64_t>(tries_at(state));
}

// Whether a choice made in this state lay within a member's value, for the container with `room`,
// and had no say in that container's thread.
bool only_picks_value(const State& state, int32_t room) {
  const bool in_value = state.phase == Phase::kValue || state.phase == Phase::kKeyword ||
                        (state.in_scalar() && !state.in_key);
  const Frame* frame = state.frame.get();
  if (frame->room - in_value >= room) return false;
  while (frame->room < room) frame = frame->parent.get();
  return frame->threads.size() == 1;
}

}  // namespace

Planner::Planner(const Stepper& stepper, int64_t budget, bool to_the_end)
    : stepper_(stepper),
      moves_(stepper),
      splitter_(stepper.index, stepper.tables.markers),
      to_the_end_(to_the_end || budget != kUnbounded || !stepper.tables.spellable),
      budget_(budget),
      longest_(std::min(kLongestEnding, times(plus(budget, 1), stepper.index.reach().bytes))) {}

Key Planner::key_of(const Frame& frame) {
  Key key;
  key.add(reinterpret_cast<uintptr_t>(frame.parent.get()), frame.memory.version(), frame.count);
  for (const Thread& thread : frame.threads) {
    key.add_pair(thread.shape, thread.position);
    key.add(thread.counts, thread.missing);
  }
  for (const uint64_t word : frame.seen) key.add(word);
  return key;
}

// Whitespace never matters. To a verdict, neither does a key of which there are infinitely many.
Key Planner::key_of(const State& state) const {
  const Frame& frame = *state.frame;
  Key key;
  key.add(state.phase, state.outline_state);
  if (state.phase == Phase::kKeyword) key.add(state.scanners[0].shape, state.length);
  if (frame.captures_members || !frame.parent) {
    key.add(reinterpret_cast<uintptr_t>(&frame));
    return key;
  }
  const StringSet& keys = verdicts_only_ && !to_the_end_ ? frame.scarce : frame.memory;
  key.add(reinterpret_cast<uintptr_t>(frame.parent.get()), keys.version(), frame.count);
  for (const Thread& thread : frame.threads) {
    key.add_pair(thread.shape, thread.position);
    key.add_pair(thread.node, thread.missing << 1 | thread.helps);
    key.add(thread.counts);
  }
  for (const uint64_t word : frame.seen) key.add(word);
  return key;
}

const Ending& Planner::search(const State& state) {
  steps_ += weight_of(state);
  const auto [entry, added] = searched_.try_emplace(key_of(state));
  if (added) entry->second = {state.frame, search_afresh(state)};
  return entry->second.second;
}

Ending Planner::search_afresh(const State& start) {
  struct Choice {
    State state;
    size_t written;
    std::vector<Move> moves;  // Empty until the first move has failed.
    size_t next;
    // Set where only a repeated item is a reason to choose otherwise: how many there had been.
    int64_t repeats_before = -1;
  };
  struct Visited {
    Key key;
    std::shared_ptr<const Frame> frame;
    size_t written;
  };
  std::vector<Choice> choices;
  std::vector<Visited> visited;
  // Many orders of the same members lead to one checkpoint, which need fail only once.
  std::unordered_map<Key, std::shared_ptr<const Frame>, Key::Hash> hopeless;
  State state = start;
  moves_.rewind();
  std::string text;
  int64_t patience = patience_at(state), retries = 0, repeats = 0;
  const auto make = [&](const Move& move) {
    const bool in_key = state.in_key;
    const bool made = moves_.apply(state, move, text);
    repeats += !made && !in_key;
    return made;
  };

  while (!state.finished()) {
    const Frame& frame = *state.frame;
    if (!to_the_end_ && !text.empty() && is_safe(stepper_.tables, state)) break;
    if (static_cast<int64_t>(text.size()) + least_bytes(stepper_.tables, state) > longest_) {
      cut_short_ = true;
      return {Status::kTooLong, ""};
    }
    if (state.phase == Phase::kAfter && !frame.guarded && !frame.captures_members) {
      choices.clear();
      patience = kPatience;
      if (visited.size() < kRemembered) {
        Key key = key_of(frame);
        if (const auto known = known_.find(key); known != known_.end()) {
          text.append(*known->second.text, known->second.offset);
          break;
        }
        if (to_the_end_) visited.push_back({std::move(key), state.frame, text.size()});
      }
    } else if (state.phase == Phase::kAfter && !frame.captured) {
      // Nothing later depends on which value this member has, unless it takes a unique value
      // that a differently constrained item may need.
      const Shape& shape = stepper_.tables.shapes[frame.threads[0].shape];
      if (!frame.captures_members || (shape.items.size() == 1 && shape.quotas.empty())) {
        while (!choices.empty() && only_picks_value(choices.back().state, frame.room)) {
          choices.pop_back();
        }
        if (shape.quotas.empty() && !frame.is_object) patience = patience_at(state);
      }
    } else if (state.phase == Phase::kAfter && frame.is_object) {
      for (auto choice = choices.rbegin();
           choice != choices.rend() && only_picks_value(choice->state, frame.room); ++choice) {
        choice->repeats_before = repeats;
      }
    }

    bool moved = false;
    ++moves_made_, steps_ += weight_of(state);
    retries += retries > 0;
    if (hopeless.empty() || !is_checkpoint(state) || !hopeless.count(key_of(frame))) {
      choices.push_back({state, text.size(), {}, 1});
      const std::vector<Move> first = moves_.from(state, 1);
      moved = !first.empty() && make(first[0]);
    }
    while (!moved) {
      if (choices.empty()) return {Status::kNone, ""};
      Choice& choice = choices.back();
      if (choice.repeats_before == repeats) {
        choices.pop_back();
        continue;
      }
      int64_t effort = 1;
      if (choice.moves.empty()) {
        const size_t tries = tries_at(choice.state);
        choice.moves = moves_.from(choice.state, tries);
        effort += static_cast<int64_t>(std::max(choice.moves.size(), tries / 2));
      }
      moves_made_ += effort, retries += effort, steps_ += 4 * effort + weight_of(choice.state);
      if (--patience < 0 || retries > kMostRetries) return {Status::kAbandoned, ""};
      if (choice.next >= choice.moves.size()) {
        if (is_checkpoint(choice.state)) hopeless[key_of(*choice.state.frame)] = choice.state.frame;
        choices.pop_back();
        continue;
      }
      state = choice.state;
      moves_.rewind();
      text.resize(choice.written);
      choice.repeats_before = -1;
      moved = make(choice.moves[choice.next++]);
    }
  }

  if (!visited.empty()) {
    const auto shared = std::make_shared<const std::string>(text);
    for (Visited& one : visited) known_[one.key] = {std::move(one.frame), shared, one.written};
  }
  return {Status::kFound, std::move(text)};
}

int64_t Planner::count(std::string_view scalar, std::string_view rest, bool gap, bool first) {
  const std::string text = std::string(scalar).append(rest);
  steps_ += 4 + static_cast<int64_t>(text.size()) / 32;
  std::vector<bool> gaps;
  const Tables& tables = stepper_.tables;
  if (!tables.spellable && tables.whitespace && !tables.outline) {
    // Whitespace may stand next to any punctuation outside strings.
    const auto punctuation = [](char byte) { return ByteSet::of("{}[],:").has(byte); };
    gaps.resize(text.size());
    bool in_string = false, escaped = false;
    for (size_t at = scalar.size(); at < text.size(); ++at) {
      gaps[at] = at == scalar.size()
                     ? gap
                     : !in_string && (punctuation(text[at]) || punctuation(text[at - 1]));
      in_string ^= text[at] == '"' && !escaped;
      escaped = text[at] == '\\' && !escaped;
    }
  }
  return splitter_.count(text, gaps, first);
}

const Planner::AfterNumber& Planner::after_new_number(const State& state, int32_t shape) {
  AfterNumber& after = after_numbers_[{state.frame.get(), shape}];
  if (!after.frame) {
    State closed = state;
    after.frame = state.frame;
    after.ending = stepper_.end_anonymous_number(closed, shape) ? &search(closed) : &kNoEnding;
    after.written = numbers_in(after.ending->text);
  }
  return after;
}

const Ending& Planner::search_after(const State& state, const Move& move, std::string& scalar) {
  steps_ += weight_of(state);
  if (state.phase == Phase::kNumber && state.frame->captures_members) {
    const std::string number = captured_number(state.text + move.bytes);
    if (!state.frame->mentioned.contains(number) && !state.frame->memory.contains(number)) {
      const AfterNumber& after = after_new_number(state, state.scanners[move.choice].shape);
      if (!after.written.count(number)) {
        scalar += move.bytes;
        return *after.ending;
      }
    }
  }
  State closed = state;
  return moves_.apply(closed, move, scalar) ? search(closed) : kNoEnding;
}

int64_t Planner::distance(const State& state, bool first) {
  if (!state.in_scalar()) {
    const Ending& ending = search(state);
    if (ending.status != Status::kFound) return kUnbounded;
    best_scalar_.clear(), best_rest_ = ending.text;
    return count("", best_rest_, state.gap == Gap::kEmpty && state.phase != Phase::kKeyword, first);
  }

  // Each reading of the scalar offers the first of its endings that leads somewhere.
  int64_t best = kUnbounded;
  for (uint32_t scanner = 0; scanner < state.scanners.size(); ++scanner) {
    moves_.rewind();
    std::vector<Move> endings = moves_.scalar_endings(state, scanner, 1);
    for (size_t index = 0; index < endings.size(); ++index) {
      std::string scalar;
      const Ending& rest = search_after(state, endings[index], scalar);
      if (rest.status == Status::kTooLong) break;
      const int64_t tokens =
          rest.status == Status::kFound ? count(scalar, rest.text, true, first) : kUnbounded;
      if (tokens < best) {
        best = tokens, best_scalar_ = std::move(scalar), best_rest_ = rest.text;
      }
      // Masks judge many tokens of an open string at once, by one ending. So another is tried
      // only if this one was at fault: it repeated a string, or it is a word or a number.
      const bool at_fault = !state.scanners[scanner].rule ||
                            (state.keeps_text && state.frame->mentioned.has_prefix(state.text));
      if (tokens < kUnbounded || !at_fault) break;
      if (index == 0) endings = moves_.scalar_endings(state, scanner, tries_at(state));
    }
    const bool compares = to_the_end_ && !verdicts_only_ && scanner < kReadingsCompared;
    if (best < kUnbounded && best <= budget_ && !compares) break;
  }
  return best;
}

int64_t Planner::distance_bound_in_number(const State& state) {
  const Tables& tables = stepper_.tables;
  if (!tables.spellable || state.frame->captures_members) return kUnbounded;
  int64_t most = 0;
  for (uint32_t scanner = 0; scanner < state.scanners.size(); ++scanner) {
    const std::vector<Move> endings = moves_.scalar_endings(state, scanner, 1);
    if (endings.empty()) return kUnbounded;
    std::string digits;
    const Ending& rest = search_after(state, endings[0], digits);
    if (rest.status != Status::kFound) return kUnbounded;
    const NumberRule& rule = *tables.shapes[state.scanners[scanner].shape].number;
    most = std::max(most, plus(rule.longest_ending(), count("", rest.text, true)));
  }
  return most;
}

std::vector<Token> Planner::tokens(const State& state, bool first) {
  const bool gap =
      state.in_scalar() || (state.gap == Gap::kEmpty && state.phase != Phase::kKeyword);
  count(best_scalar_, best_rest_, gap, first);
  return splitter_.tokens();
}

}  // namespace constrain
