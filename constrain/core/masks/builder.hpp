// Computes the mask of one state.
//
// The definition is a walk of the token trie through the stepper. Inside a string or a number, the
// walk takes whole subtrees from the lexicon instead, and then corrects the few tokens for which
// the text itself matters: those that lead to a declared key, or to a string that is remembered.
#pragma once

#include "automaton/planner.hpp"
#include "masks/lexicon.hpp"

namespace constrain {

// A mask, as the words in which it differs from a shared one.
struct Mask {
  struct Patch {
    uint32_t word, value;
  };
  std::shared_ptr<const Bits> base;  // Null for all zeros.
  std::vector<Patch> patches;
  // It holds for each budget in this range.
  int64_t least_budget = 0, greatest_budget = kUnbounded;

  void write(uint32_t* words, size_t count) const;
};

class MaskBuilder {
 public:
  // `budget` is how many tokens may follow the next one. After `most_steps` of work, the tokens
  // that would take more are left out. Work that was cached counts too, so the mask is the same.
  MaskBuilder(const Tables& tables, Lexicon& lexicon, int64_t budget, int64_t most_steps,
              uint32_t* words);

  // Writes the mask to the words.
  void build(const State& state, bool first);
  // Returns the mask that was built, or null if it depends on more than `describe_state` tells.
  std::shared_ptr<Mask> reusable() const;
  // Whether tokens were left out for lack of steps.
  bool is_partial() const { return is_partial_; }

 private:
  bool plans(const State& state) const { return always_plans_ || state.guarded(); }
  Planner& planner();
  bool fits(int64_t distance);
  // Counts some work, and says whether there is time for it.
  bool may_work(int64_t steps) {
    steps_left_ -= steps;
    is_partial_ |= (planner_ ? planner_->steps() : 0) > steps_left_;
    return !is_partial_;
  }
  bool may_step(const State& state) {
    return may_work(state.scanners.size() + (state.in_scalar() ? 0 : state.frame->threads.size()));
  }
  bool admits(const State& state) {
    return !plans(state) || (may_step(state) && fits(planner().distance(state)));
  }
  bool admits_any_digits(const State& state);

  void visit(const Trie& trie, uint32_t node, const State& state);
  void descend(const Trie& trie, uint32_t node, const State& state);
  void step_children(const Trie& trie, uint32_t node, const State& state,
                     const ByteSet& candidates);
  void take_markers(const State& state);
  void take_outline(const Trie& trie, uint32_t node, const State& state);
  void take_number(const Trie& trie, uint32_t node, const State& state);
  void take_string(const Trie& trie, uint32_t node, const State& state);
  // These take a state that has only the scanners in question.
  void take_planned(const Trie& trie, uint32_t node, const State& state, const Run& run,
                    bool repeated);
  void take_tails(const Trie& tails, State state, bool planned);
  // `hidden` is for a remembered string whose text may not be in the key of the cached mask.
  void visit_after_string(const Trie& trie, uint32_t node, const State& state, bool hidden);
  bool close_anonymous(State& state) const;

  // What the corrections below one string's trie node have to look at.
  struct Corrections {
    StringSet planned;   // Strings that the lexicon's tokens were compared with.
    bool quotes_only;    // Tokens without a quote are right already.
    bool every_quote;    // No token with a closing quote has been taken.
    bool may_overreach;  // A token without a quote may have been taken wrongly.
  };
  void correct(const Trie& trie, uint32_t node, const State& state, const Corrections& corrections);
  ByteSet doubtful_bytes(const State& state, const Corrections& corrections) const;

  void allow(Token token) { touch(token), set_bit(words_, token); }
  void touch(Token token) { touched_[token / 2048] |= uint64_t{1} << token / 32 % 64; }
  void add(const TokenSet& tokens);
  void set(const Trie& trie, uint32_t begin, uint32_t end);
  void clear(const Trie& trie, uint32_t begin, uint32_t end);
  void start_from(const std::shared_ptr<const Bits>& base);

  Lexicon& lexicon_;
  Stepper stepper_;
  int64_t budget_, steps_left_;
  bool always_plans_;
  std::optional<Planner> planner_;
  std::vector<std::string> log_;
  bool anonymous_ = false, reusable_ = true, started_ = false, is_partial_ = false;
  uint32_t* words_;
  SmallVector<uint64_t, 128> touched_;  // A bit for each word that may differ from the base.
  Mask mask_;
};

}  // namespace constrain
