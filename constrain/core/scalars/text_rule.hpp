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

class TextRule {
 public:
  TextRule(std::shared_ptr<const Dfa> dfa, int64_t minimum, int64_t maximum, int64_t max_states);

  const Dfa& dfa() const { return *dfa_; }
  // What building it took beyond its automaton, in the steps of `Effort`.
  int64_t steps() const { return steps_; }
  int64_t minimum() const { return minimum_; }
  int64_t maximum() const { return maximum_; }
  bool empty() const { return dfa_->size() == 0 || !live(0, 0); }
  // Whether every string can go on in infinitely many ways, so that excluding some blocks none.
  bool ample() const { return ample_; }
  // Whether every string can go on in every way.
  bool unrestricted() const { return ample_ && dfa_->universal(); }

  // The fewest further characters that end a string of at least the minimum length.
  int64_t shortest_ending(int32_t state, int64_t length) const {
    const int64_t need = std::max<int64_t>(minimum_ - length, 0);
    const auto rows = static_cast<int64_t>(excess_.size());
    const int64_t row = need < rows ? need : cycle_ + (need - cycle_) % (rows - cycle_);
    return excess_[row][state] == kNoEnding ? kUnbounded : plus(need, excess_[row][state]);
  }
  // No live place has a longer shortest ending.
  int64_t longest_ending() const { return plus(minimum_, max_excess_); }

  bool live(int32_t state, int64_t length) const {
    if (state == kDead) return false;
    if (ample_) return true;
    const int64_t ending = shortest_ending(state, length);
    return ending < kUnbounded && length + ending <= maximum_;
  }
  // Whether some character that the decoder's pending bytes can become is live.
  bool live(const TextPlace& place) const;
  bool accepts(int32_t state, int64_t length) const {
    return dfa_->accepts(state) && length >= minimum_;
  }
  // True only if the place has more endings than a document can have keys.
  bool plentiful(int32_t state, int64_t length) const;
  bool plentiful() const { return plentiful_; }

  // Adds all that decides which texts of up to `horizon` bytes are live after the place.
  void describe(const TextPlace& place, int64_t horizon, Key& key) const;

 private:
  static constexpr int32_t kNoEnding = INT32_MAX;

  std::shared_ptr<const Dfa> dfa_;
  int64_t minimum_, maximum_;
  // excess_[need][state] is how far the shortest ending of at least `need` characters exceeds
  // `need`. Each row follows from the one before, so the rows repeat, from row `cycle_` on.
  std::vector<std::vector<int32_t>> excess_;
  int64_t cycle_ = 0;
  int64_t max_excess_ = 0;
  int64_t steps_ = 0;
  bool ample_ = false, plentiful_ = false;
};

}  // namespace constrain
