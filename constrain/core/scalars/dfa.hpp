// Deterministic automata over characters, and the set operations on them.
#pragma once

#include <memory>
#include <vector>

#include "scalars/decoder.hpp"
#include "scalars/effort.hpp"
#include "scalars/substrings.hpp"

namespace constrain {

using CharacterSet = std::vector<CharacterRange>;

// A partition of all characters into classes that an automaton cannot tell apart.
class Alphabet {
 public:
  // Surrogates are no characters. They have this class, on which nothing has a transition.
  static constexpr uint32_t kSurrogates = 0;

  // The coarsest partition that splits no set. Each set is sorted and has no overlaps. Sets that
  // overlap one another can take quadratic time, which is what `effort` is for.
  explicit Alphabet(const std::vector<CharacterSet>& sets, Effort* effort = nullptr);

  uint32_t size() const { return static_cast<uint32_t>(members_.size()); }
  size_t intervals() const { return classes_.size(); }
  const std::vector<CharacterSet>& classes() const { return members_; }
  char32_t example(uint32_t character_class) const { return members_[character_class][0].first; }
  uint32_t class_of(char32_t character) const {
    return character < 128 ? ascii_[character] : classes_[interval_of(character)];
  }
  // Whether `test(class, part)` holds for some part of `range` that lies within one class.
  template <typename Test>
  bool any_in(CharacterRange range, Test test) const {
    for (size_t index = interval_of(range.first); starts_[index] <= range.last; ++index) {
      const CharacterRange part{std::max(range.first, starts_[index]),
                                std::min<char32_t>(range.last, starts_[index + 1] - 1)};
      if (test(classes_[index], part)) return true;
    }
    return false;
  }

 private:
  size_t interval_of(char32_t character) const {
    return std::upper_bound(starts_.begin(), starts_.end(), character) - starts_.begin() - 1;
  }

  std::vector<char32_t> starts_;  // Of the intervals, and one past the last character.
  std::vector<uint32_t> classes_;
  std::array<uint32_t, 128> ascii_;
  std::vector<CharacterSet> members_;
};

constexpr int32_t kDead = -1;

// An automaton under construction: any states, the first of which is the start.
struct RawDfa {
  Alphabet alphabet;
  int64_t max_states;
  std::vector<int32_t> table = {};  // A row for each state, a column for each class.
  std::vector<bool> accepting = {};

  // Adds a state with no transitions, or throws `LimitError`.
  int32_t add_state(bool accepts);
  int32_t& next(size_t state, uint32_t character_class) {
    return table[state * alphabet.size() + character_class];
  }
};

// State 0 is the start, and every state can reach an accepting one. The empty language has none.
// It is a minimal table, or else a text's `Substrings`. Those have no classes of characters, so
// `alphabet`, `next` and the set operations are not for them.
class Dfa {
 public:
  // `steps` is the effort that went into `raw`, besides filling in its table.
  explicit Dfa(const RawDfa& raw, int64_t steps = 0);

  static Dfa of_strings(const std::vector<std::string>& strings, int64_t max_states);
  // The text is cut wherever `within` could not go on, which has to take each part of its strings.
  static Dfa of_substrings(std::string_view text, const Dfa& within);
  Dfa intersection(const Dfa& other, int64_t max_states) const;
  Dfa complement() const;

  uint64_t identity() const { return identity_; }
  // What building it took, in the steps of `Effort`.
  int64_t steps() const { return steps_; }
  const Substrings* substrings() const { return substrings_.get(); }
  const Alphabet& alphabet() const { return alphabet_; }
  int32_t size() const { return static_cast<int32_t>(accepting_.size()); }
  bool accepts(int32_t state) const { return accepting_[state]; }
  int32_t next(int32_t state, uint32_t character_class) const {
    return table_[static_cast<size_t>(state) * alphabet_.size() + character_class];
  }
  int32_t after(int32_t state, char32_t character) const {
    return substrings_ ? listed_target(state, character)
                       : next(state, alphabet_.class_of(character));
  }
  // Whether `test(target, part)` holds for some part of `range` that leads to one target, which may
  // be dead. The lowest part comes first.
  template <typename Test>
  bool any_step(int32_t state, CharacterRange range, Test test) const {
    if (substrings_) {
      return substrings_->any_edge(state, range, [&](Substrings::Edge edge) {
        return test(edge.target, CharacterRange{edge.character, edge.character});
      });
    }
    return alphabet_.any_in(range, [&](uint32_t column, CharacterRange part) {
      return test(next(state, column), part);
    });
  }
  bool matches(std::string_view text) const;
  bool universal() const {
    return size() == 1 && !substrings_ && alphabet_.size() == 2 && next(0, 1) == 0;
  }

 private:
  Dfa() = default;
  int32_t listed_target(int32_t state, char32_t character) const;

  uint64_t identity_ = new_identity();
  int64_t steps_ = 0;
  Alphabet alphabet_{std::vector<CharacterSet>()};
  std::vector<int32_t> table_;
  std::vector<uint8_t> accepting_;
  std::shared_ptr<const Substrings> substrings_;
};

}  // namespace constrain
