#include "scalars/substrings.hpp"

namespace constrain {
namespace {

constexpr int32_t kNone = -1;

// Grows the automaton a character at a time, in linear time overall.
class Builder {
 public:
  struct State {
    int32_t length;  // Of its longest substring.
    int32_t suffix;  // The state of the longest suffix of that which ends at more places.
    int32_t last_edge = kNone;
  };
  struct Edge {
    int32_t origin;
    char32_t character;
    int32_t target;
    int32_t earlier;  // Of the same origin.
  };

  std::vector<State> states{{0, kNone}};
  std::vector<Edge> edges;

  explicit Builder(const std::u32string& text) {
    states.reserve(2 * text.size() + 1), edges.reserve(3 * text.size());
    size_t slots = 1;
    while (slots <= 4 * text.size()) slots *= 2;
    slots_.assign(slots, kNone);
    for (const char32_t character : text) append(character);
  }

 private:
  void append(char32_t character) {
    int32_t state = whole_;
    whole_ = add_state(states[state].length + 1, 0);
    // The suffixes that were never followed by this character now are, and only here.
    for (; state != kNone && slot(state, character) == kNone; state = states[state].suffix) {
      add_edge(state, character, whole_);
    }
    if (state == kNone) return;
    const int32_t target = edges[slot(state, character)].target;
    const bool all_end_here = states[target].length == states[state].length + 1;
    const int32_t suffix = all_end_here ? target : split(target, state, character);
    states[whole_].suffix = suffix;
  }

  // Moves the substrings of `target` that come from `state` or its suffixes to a new state.
  int32_t split(int32_t target, int32_t state, char32_t character) {
    const int32_t shorter = add_state(states[state].length + 1, states[target].suffix);
    states[target].suffix = shorter;
    for (int32_t edge = states[target].last_edge; edge != kNone; edge = edges[edge].earlier) {
      add_edge(shorter, edges[edge].character, edges[edge].target);
    }
    for (; state != kNone; state = states[state].suffix) {
      Edge& edge = edges[slot(state, character)];
      if (edge.target != target) break;
      edge.target = shorter;
    }
    return shorter;
  }

  int32_t add_state(int32_t length, int32_t suffix) {
    states.push_back({length, suffix});
    return static_cast<int32_t>(states.size()) - 1;
  }

  void add_edge(int32_t origin, char32_t character, int32_t target) {
    const auto number = static_cast<int32_t>(edges.size());
    slot(origin, character) = number;
    edges.push_back({origin, character, target, states[origin].last_edge});
    states[origin].last_edge = number;
  }

  // Where a hash table has the number of this edge, or would have it.
  int32_t& slot(int32_t origin, char32_t character) {
    constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
    for (size_t index = (static_cast<uint64_t>(origin) << 21 | character) * kMixer >> 36;;
         ++index) {
      int32_t& edge = slots_[index & (slots_.size() - 1)];
      if (edge == kNone || (edges[edge].origin == origin && edges[edge].character == character)) {
        return edge;
      }
    }
  }

  std::vector<int32_t> slots_;
  int32_t whole_ = 0;  // The state of the text so far.
};

// The states, longest first, so that each comes after the targets of its edges.
std::vector<int32_t> longest_first(const std::vector<Builder::State>& states, size_t longest) {
  std::vector<int32_t> places(longest + 2), order(states.size());
  for (const Builder::State& state : states) ++places[longest - state.length + 1];
  for (size_t index = 1; index < places.size(); ++index) places[index] += places[index - 1];
  for (size_t state = 0; state < states.size(); ++state) {
    order[places[longest - states[state].length]++] = static_cast<int32_t>(state);
  }
  return order;
}

}  // namespace

Substrings::Substrings(const std::u32string& text) {
  const Builder built(text);
  edges_.reserve(built.edges.size()), first_edge_.reserve(built.states.size() + 1);
  first_edge_.push_back(0);
  for (const Builder::State& state : built.states) {
    for (int32_t number = state.last_edge; number != kNone; number = built.edges[number].earlier) {
      const Builder::Edge& edge = built.edges[number];
      if (edge.character != kCut) edges_.push_back({edge.character, edge.target});
    }
    std::sort(edges_.begin() + first_edge_.back(), edges_.end(),
              [](Edge left, Edge right) { return left.character < right.character; });
    first_edge_.push_back(static_cast<int32_t>(edges_.size()));
  }

  longest_ending_.resize(built.states.size());
  for (const int32_t state : longest_first(built.states, text.size())) {
    for (int32_t edge = first_edge_[state]; edge < first_edge_[state + 1]; ++edge) {
      longest_ending_[state] =
          std::max(longest_ending_[state], longest_ending_[edges_[edge].target] + 1);
    }
  }
}

}  // namespace constrain
