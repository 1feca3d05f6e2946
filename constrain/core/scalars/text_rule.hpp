// The strings of an automaton whose length lies in a range. The length is counted, not unrolled.
#pragma once

#include "scalars/dfa.hpp"
#include "support/key.hpp"

namespace constrain {

// A place in a string: what has been read of it, as far as one rule can tell.
struct TextPlace {
  int32_t state;
  int64_t length;
  Decoder decoder;
};

// Adds all that the automaton's future depends on, which leaves out the length.
void describe_place(const Dfa& dfa, const TextPlace& place, Key& key);

// The widest way in which a rule may have to write a character.
enum class Width : uint8_t { kPrintable, kQuoteOrBackslash, kAny };

class TextRule {
 public:
  // `unused_ending` holds while fewer strings than this are used up.
  static constexpr int64_t kMostUsed = 1 << 16;

  TextRule(std::shared_ptr<const Dfa> dfa, int64_t minimum, int64_t maximum, int64_t max_states);

  const Dfa& dfa() const { return *dfa_; }
  // What building it took beyond its automaton, in the steps of `Effort`.
  int64_t steps() const { return steps_; }
  int64_t minimum() const { return minimum_; }
  int64_t maximum() const { return maximum_; }
  bool empty() const { return dfa_->size() == 0 || !live(0, 0); }
  // Whether every string can go on in infinitely many ways, so that excluding some blocks none.
  bool endless() const { return endless_; }
  // Whether every string can go on in every way.
  bool unrestricted() const { return endless_ && dfa_->universal(); }

  // The fewest further characters that end a string of at least the minimum length.
  int64_t shortest_ending(int32_t state, int64_t length) const {
    const int64_t need = std::max<int64_t>(minimum_ - length, 0);
    if (const Substrings* substrings = dfa_->substrings()) {
      return need <= substrings->longest_ending(state) ? need : kUnbounded;
    }
    const auto rows = static_cast<int64_t>(excess_.size());
    const int64_t row = need < rows ? need : cycle_ + (need - cycle_) % (rows - cycle_);
    return excess_[row][state] == kNoEnding ? kUnbounded : plus(need, excess_[row][state]);
  }
  // No live place has a longer shortest ending.
  int64_t longest_ending() const { return plus(minimum_, max_excess_); }
  // No place that follows this one has a shortest ending that is longer, beyond the missing length.
  int64_t farthest_ending(int32_t state, int64_t length) const {
    return length < minimum_ || dfa_->substrings() ? max_excess_ : farthest_[state];
  }
  // A place that has any unused ending has one of at most this many characters beyond the missing
  // length. It is `kUnbounded` for a rule such as "a+", whose strings grow with their number.
  int64_t unused_ending() const;
  // Of the characters that a shortest ending prefers, and of all that the rule takes.
  Width preferred_width() const { return preferred_width_; }
  Width width() const { return width_; }

  bool live(int32_t state, int64_t length) const {
    if (state == kDead) return false;
    if (endless_) return true;
    const int64_t ending = shortest_ending(state, length);
    return ending < kUnbounded && length + ending <= maximum_;
  }
  // Whether some character that the decoder's pending bytes can become is live.
  bool live(const TextPlace& place) const;
  bool accepts(int32_t state, int64_t length) const {
    return dfa_->accepts(state) && length >= minimum_;
  }
  // True only if the place has more endings than a document can have keys.
  bool has_many_endings(int32_t state, int64_t length) const;
  bool has_many_strings() const { return has_many_strings_; }

  // Adds all that decides which texts of up to `horizon` bytes are live after the place.
  void describe(const TextPlace& place, int64_t horizon, Key& key) const;

 private:
  static constexpr int32_t kNoEnding = INT32_MAX;

  void measure_widths();

  std::shared_ptr<const Dfa> dfa_;
  int64_t minimum_, maximum_;
  // excess_[need][state] is how far the shortest ending of at least `need` characters exceeds
  // `need`. Each row follows from the one before, so the rows repeat, from row `cycle_` on.
  // Substrings may end anywhere, so they have no excess, and need none of these tables.
  std::vector<std::vector<int32_t>> excess_;
  int64_t cycle_ = 0;
  int64_t max_excess_ = 0;
  std::vector<int32_t> farthest_;
  Width preferred_width_ = Width::kPrintable, width_ = Width::kPrintable;
  mutable std::atomic<int64_t> unused_ending_{-1};  // Few rules are ever asked for it.
  int64_t steps_ = 0;
  bool endless_ = false, has_many_strings_ = false;
};

}  // namespace constrain
