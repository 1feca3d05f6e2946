// The suffix automaton of a text, which takes exactly the text's substrings.
//
// A state stands for all the substrings that end at the same places of the text, since those can
// go on in the same ways. A text of n characters has fewer than 2n states and 3n edges, whatever
// its script. A table with a column for each character would be far larger, so edges are listed.
#pragma once

#include <vector>

#include "scalars/decoder.hpp"

namespace constrain {

class Substrings {
 public:
  // No substring holds this, so it cuts a text into pieces.
  static constexpr char32_t kCut = kLastCharacter + 1;

  struct Edge {
    char32_t character;
    int32_t target;
  };

  explicit Substrings(const std::u32string& text);

  // State 0 is the start, and every state accepts.
  int32_t size() const { return static_cast<int32_t>(longest_ending_.size()); }
  // The most characters that can follow.
  int32_t longest_ending(int32_t state) const { return longest_ending_[state]; }

  // Whether `test(edge)` holds for some edge on a character of the range. The lowest comes first.
  template <typename Test>
  bool any_edge(int32_t state, CharacterRange range, Test test) const {
    const auto end = edges_.begin() + first_edge_[state + 1];
    const auto is_below = [](Edge edge, char32_t character) { return edge.character < character; };
    auto edge = std::lower_bound(edges_.begin() + first_edge_[state], end, range.first, is_below);
    for (; edge != end && edge->character <= range.last; ++edge) {
      if (test(*edge)) return true;
    }
    return false;
  }

 private:
  std::vector<Edge> edges_;          // By state, and then by character.
  std::vector<int32_t> first_edge_;  // Of each state, and one past the last.
  std::vector<int32_t> longest_ending_;
};

}  // namespace constrain
