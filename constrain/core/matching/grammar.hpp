// A machine with the masks of the states met so far. Threads share it freely.
//
// A limit seldom changes a mask, so the mask without one is always found first. It carries its
// headroom, the most that any of its tokens adds to the cost of finishing. While the state's cost
// plus that headroom fits, it is the answer. Only otherwise is a mask built for the budget.
#pragma once

#include "masks/lexicon.hpp"
#include "matching/station.hpp"

namespace constrain {

using Plan = std::shared_ptr<const std::vector<Token>>;

struct MaskRequest {
  const MachineState& state;
  Budget budget;
  bool first;                        // Whether it is for the first token.
  const Station* station = nullptr;  // The state's, if it has one.

  MaskRequest under(Budget other) const { return {state, other, first, station}; }
};

struct FilledMask {
  bool is_near_limit;  // Whether the headroom did not fit.
  bool is_empty, ran_out, gave_up, is_overwhelmed;
  bool is_uneven = false;  // Its tokens were held to different budgets.
};

class Grammar {
 public:
  Grammar(std::shared_ptr<const Machine> machine, std::shared_ptr<Lexicon> lexicon);

  const Machine& machine() const { return *machine_; }
  const TokenIndex& index() const { return lexicon_->index; }
  Lexicon& lexicon() const { return *lexicon_; }
  const StatePointer& start() const { return machine_->start(); }
  const Stations& stations() const { return stations_; }
  // The tokens of the cheapest output, or null if none can be written out.
  const Plan& cheapest_output() const;
  bool knows_cheapest_output() const { return cheapest_output_.get(); }
  // Whether it takes that output to know that this vocabulary can write any.
  bool needs_plan() const { return !machine_->is_spellable() || index().first_differs(); }

  // With `cached_only`, it returns nothing instead of building a mask.
  std::optional<FilledMask> fill(const MaskRequest& request, uint32_t* words,
                                 bool cached_only) const;
  // For a document within another grammar, whose mask begins with this one. Grammars that share the
  // document so share its masks.
  MaskFacts begin_mask(const MaskRequest& request, MaskWriter& writer) const;
  // What decides whether the request is near its limit: the base cost plus the headroom.
  Cost dearest_next(const MaskRequest& request) const;
  // It holds `OddTokens`, under the keys of states.
  Cache& odd_tokens() const { return odd_tokens_; }
  int64_t masks_computed() const { return masks_computed_; }

  // Computes the masks of all states, breadth first. Returns whether all are now in the cache.
  bool precompute() const;

 private:
  // The key is left empty where masks are not cached.
  std::shared_ptr<const Mask> find(const MaskRequest& request, Key& key,
                                   Cost* base = nullptr) const;
  // `kept` gets the mask, if that went into the cache.
  MaskFacts build(const MaskRequest& request, const Key& key, uint32_t* words,
                  std::shared_ptr<const Mask>* kept = nullptr) const;
  MaskFacts build(const MaskRequest& request, const Key& key, MaskWriter& writer,
                  std::shared_ptr<const Mask>* kept = nullptr) const;
  // A mask that unites many sets is far from each of them, but mostly near some earlier mask.
  void choose_base(MaskWriter& writer) const;

  std::shared_ptr<Lexicon> lexicon_;
  std::shared_ptr<const Machine> machine_;
  Stations stations_;
  mutable Cache masks_, bases_, odd_tokens_{lexicon_->budget};
  mutable std::atomic<int64_t> masks_computed_{0};
  mutable WrittenOnce<Plan> cheapest_output_;
};

}  // namespace constrain
