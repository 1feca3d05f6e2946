#include "json/planner.hpp"

#include "json/identity.hpp"

namespace constrain {
namespace {

using Status = Search::Status;

// A search is abandoned after this many steps back without finishing a member for good.
constexpr int64_t kPatience = 3000, kPatiencePerItem = 100;
// It is also abandoned when going back has made and listed this many moves in all.
constexpr int64_t kMostRetries = 300'000;
// About the steps that one move from the state takes.
int64_t weight_of(const State& state) {
  const Frame& frame = *state.frame;
  int64_t weight = 8 + frame.threads.size();
  // A value that is remembered copies a path of each set.
  for (size_t left = frame.used(); left; left /= 2) weight += 6;
  for (const Scanner& scanner : state.scanners) {
    weight += 1 + (state.in_key ? 0 : scanner.span.end - scanner.span.begin);
  }
  return weight;
}

// Whether arithmetic can take over, and stepping has vouched for all that is left.
bool is_safe(const State& state) {
  const bool between = state.phase == Phase::kAfter || state.phase == Phase::kColon;
  return between && !state.needs_search();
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
    members = std::max(members, quota.need(frame.threads[0].counts));
  }
  return times(members, frame.is_object ? 5 : 2);
}

// Whether other ways may lead to the same state.
bool is_checkpoint(const State& state) {
  return state.phase == Phase::kAfter && !state.frame->capture;
}

int64_t patience_at(const State& state) {
  return kPatience + kPatiencePerItem * static_cast<int64_t>(Planner::tries_at(state));
}

// Whether a choice made in this state picked nothing but the value of one member of a container,
// which `room` names by its depth. For the outer object of `{"a":[1`, choosing `1` or `[` did, and
// choosing the key `a` did not. Nor did any choice that also rules out some of the object's shapes.
bool only_picks_value(const State& state, int32_t room) {
  const bool in_value = state.phase == Phase::kValue || state.phase == Phase::kKeyword ||
                        (state.in_scalar() && !state.in_key);
  const Frame* frame = state.frame.get();
  if (frame->room - in_value >= room) return false;
  while (frame->room < room) frame = frame->parent.get();
  return frame->threads.size() == 1;
}

}  // namespace

size_t Planner::tries_at(const State& state) {
  size_t tries = 8;
  for (const Frame* frame = state.frame.get(); frame->doubt == Doubt::kToClose || frame->capture;
       frame = frame->parent.get()) {
    tries += frame->memory.size();
  }
  return tries;
}

const Search& Planner::search(const State& state) {
  steps_ += weight_of(state);
  const auto [entry, added] = searched_.try_emplace(identity_of(tables_, state));
  if (added) entry->second = {state.frame, search_afresh(state)};
  gave_up_ |= entry->second.second.status == Status::kAbandoned;
  return entry->second.second;
}

Search Planner::search_afresh(const State& start) {
  struct Choice {
    State state;
    size_t written;
    std::vector<Move> moves;  // Empty until the first move has failed.
    size_t next;
    // In a unique array, going back to change the 1 in `{"a":1,"b":` cannot help to find a value
    // for `b`. It helps only if the item has since turned out to equal an earlier one. So such a
    // choice notes how many repeats there had been, and is passed over unless there are more.
    int64_t repeats_before = -1;
  };
  std::vector<Choice> choices;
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

  while (to_the_end_ ? !state.finished() : !is_safe(state)) {
    const Frame& frame = *state.frame;
    const int64_t bytes = static_cast<int64_t>(text.size()) + least_bytes(tables_, state);
    if (steps_ > most_steps_ || bytes > kLongestEnding) return {Status::kAbandoned};
    if (state.phase == Phase::kAfter && !frame.needs_search() && !frame.capture) {
      choices.clear();
      patience = kPatience;
    } else if (state.phase == Phase::kAfter && !frame.is_captured) {
      // Nothing later depends on which value this member has, unless it takes a unique value
      // that a differently constrained item may need.
      const Shape& shape = tables_.shapes[frame.threads[0].shape];
      if (!frame.capture || (shape.items.size() == 1 && shape.quotas.empty())) {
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
    if (hopeless.empty() || !is_checkpoint(state) || !hopeless.count(identity_of(tables_, state))) {
      choices.push_back({state, text.size(), {}, 1});
      const std::vector<Move> first = moves_.from(state, 1);
      moved = !first.empty() && make(first[0]);
    }
    while (!moved) {
      if (choices.empty()) return {Status::kNone};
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
      if (--patience < 0 || retries > kMostRetries || steps_ > most_steps_)
        return {Status::kAbandoned};
      if (choice.next >= choice.moves.size()) {
        if (is_checkpoint(choice.state))
          hopeless[identity_of(tables_, choice.state)] = choice.state.frame;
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

  return {Status::kFound, std::move(text), std::move(state)};
}

}  // namespace constrain
