// Computes the mask of one state.
//
// The definition is a walk of the token trie through the stepper, which allows each token whose
// state has an ending within the budget. Inside a string or a number, the walk takes whole subtrees
// from the lexicon instead, and then corrects the few tokens for which the text itself matters:
// those that lead to a declared key, or to a string that is remembered.
//
// Along the way it notes how far the dearest token raises the cost, or under a limit, for which
// other budgets each verdict would be the same.
#pragma once

#include "json/endings.hpp"
#include "masks/lexicon.hpp"

namespace constrain {

inline const Followers kFollowers{ByteSet::of(",:]} \n")};

class MaskBuilder {
 public:
  // After `most_steps` of work, the tokens that would take more are left out. Work that was cached
  // counts too, so the mask is the same.
  MaskBuilder(const Tables& tables, Lexicon& lexicon, Budget budget, int64_t most_steps,
              MaskWriter& writer);

  MaskFacts build(const State& state, bool first);
  // Only the tokens below the node that stay within the open number, or within the open string read
  // as bare text. The headroom is their whole cost.
  MaskFacts build_within(const State& state, uint32_t node);

 private:
  void finish();
  Endings& endings();
  // Counts some work, and says whether there is time for it.
  bool may_work(int64_t steps) {
    steps_left_ -= steps;
    facts_.ran_out |= (endings_ ? endings_->planner.steps() : 0) > steps_left_;
    return !facts_.ran_out;
  }
  // Steps are cheap, so they go on past the limit on work until the mask has a token.
  bool may_step(const State& state) {
    return may_work(state.scanners.size() +
                    (state.in_scalar() ? 0 : state.frame->threads.size())) ||
           !writer_.has_begun();
  }
  bool is_plain(const State& state) const { return constrain::is_plain(stepper_, state); }
  // Whether the budget covers a cost. It notes the verdict for the facts.
  bool fits(std::optional<Cost> cost) { return cost && facts_.note(*cost, budget_); }
  // The same for a bound, which says nothing if it does not fit.
  bool surely_fits(Cost bound) {
    return bound.tokens < kUnbounded && budget_.covers(bound) && fits(bound);
  }
  bool admits(const State& state);
  bool judge(const State& state);

  void visit(const Trie& trie, uint32_t node, const State& state);
  void step_children(const Trie& trie, uint32_t node, const State& state,
                     const ByteSet& candidates);
  void take_number(const Trie& trie, uint32_t node, const State& state);
  // The tokens that stay within one reading of the number.
  void take_digits(const Trie& trie, uint32_t node, const State& state, int32_t shape,
                   const Run& run);
  void judge_digits(const Trie& trie, uint32_t node, const State& state, int32_t shape,
                    const std::vector<uint32_t>& nodes);

  void take_string(const Trie& trie, uint32_t node, const State& state);
  bool surely_fits_within(const State& state, const Scanner& scanner);
  // These take a state that has only the scanners in question.
  void take_by_ending(const Trie& trie, uint32_t node, const State& state, const Run& run,
                      bool repeated);
  void take_closing_tokens(const Trie& trie, State readings,
                           const std::vector<std::shared_ptr<const Run>>& runs);
  void take_tails(const Trie& tails, State state);
  // `hidden` is for a remembered string whose text may not be in the key of the cached mask.
  void visit_after_string(const Trie& trie, uint32_t node, const State& state, bool hidden);

  // What the corrections below one string's trie node have to look at.
  struct Corrections {
    StringSet compared;  // Strings that the lexicon's tokens were compared with.
    bool quotes_only;    // Tokens without a quote are right already.
    bool every_quote;    // No token with a closing quote has been taken.
    bool may_overreach;  // A token without a quote may have been taken wrongly.
  };
  void correct(const Trie& trie, uint32_t node, const State& state, const Corrections& corrections);
  ByteSet doubtful_bytes(const State& state, const Corrections& corrections) const;

  const Tables& tables_;
  Lexicon& lexicon_;
  Stepper stepper_;
  const Budget budget_;
  Quoting quoted_;
  bool stays_within_ = false;
  int64_t steps_left_;
  MaskWriter& writer_;
  MaskFacts facts_;
  const State* origin_ = nullptr;
  std::optional<Endings> endings_;  // Few masks need it.
  // The many tokens that differ only in how much whitespace they end with share a verdict.
  std::tuple<std::shared_ptr<const Frame>, Phase, bool> last_place_;
  bool last_verdict_ = false;
  std::vector<std::string> log_;
  bool anonymous_ = false;
};

}  // namespace constrain
