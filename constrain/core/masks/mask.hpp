// A finished mask, and the writing of one.
#pragma once

#include "support/cost.hpp"
#include "support/small_vector.hpp"
#include "tokens/bits.hpp"

namespace constrain {

// What a machine found out about a mask while it built it.
struct MaskFacts {
  // Of a mask without a limit: the most that one of its tokens adds to the machine's base cost.
  Cost headroom;
  // Of a mask under a limit: it holds for each number of tokens left in this range.
  int64_t least_budget = 0, greatest_budget = kUnbounded;
  bool is_empty = false;
  bool ran_out = false;         // Its work ran out, and the tokens not yet judged are left out.
  bool is_overwhelmed = false;  // Even one more step may take too long, so the output has to end.
  bool gave_up = false;  // Some token is left out because the search for its ending was abandoned.
  bool is_reusable = true;  // It depends on nothing but the state's key.

  // Takes over what is in doubt about the mask of an inner machine, which is a part of this one.
  void add_doubts(const MaskFacts& part) {
    ran_out |= part.ran_out, gave_up |= part.gave_up, is_reusable &= part.is_reusable;
    is_overwhelmed |= part.is_overwhelmed;
  }
  // Says whether the budget covers the cost after some tokens, and notes what follows from that.
  bool note(Cost cost, Budget budget) {
    if (!budget.is_limited()) return headroom = greater_of(headroom, cost), true;
    if (budget.covers(cost)) return least_budget = std::max(least_budget, cost.tokens), true;
    return greatest_budget = std::min(greatest_budget, cost.tokens - 1), false;
  }
};

// A mask, as the words in which it differs from a shared one.
struct Mask {
  struct Patch {
    uint32_t word, value;
  };
  std::shared_ptr<const Bits> base;  // Null for all zeros.
  std::vector<Patch> patches;
  MaskFacts facts;

  void write(uint32_t* words, size_t count) const;
};

// Earlier masks that later ones may take as their base, the newest first.
using Bases = std::vector<std::shared_ptr<const Bits>>;

// Writes a mask straight into the caller's words, and notes which ones a `Mask` has to hold.
class MaskWriter {
 public:
  MaskWriter(uint32_t* words, size_t count);

  void allow(Token token) {
    start_from(nullptr);
    touch(token), set_bit(words_, token);
  }
  void forbid(Token token) {
    if (has_begun_) touch(token), clear_bit(words_, token);
  }
  void add(const TokenSet& tokens);
  // For a writer that has not begun.
  void begin_with(const Mask& mask);
  // These take the tokens between two places of a trie.
  void set(const Trie& trie, uint32_t begin, uint32_t end);
  void clear(const Trie& trie, uint32_t begin, uint32_t end);
  uint32_t word(size_t index) const { return has_begun_ ? words_[index] : 0; }
  bool has(Token token) const { return has_begun_ && has_bit(words_, token); }
  bool has_begun() const { return has_begun_; }
  // Call this last, since the words are not written until something is known of them.
  void finish() { start_from(nullptr); }

  bool is_empty() const;
  // Whether the words are so near their base that the differences are worth storing.
  bool is_near_base() const;
  // Takes the first of these that is near. If none is, it returns a new base: the words themselves.
  std::shared_ptr<const Bits> change_base(const Bases& bases);
  std::shared_ptr<Mask> mask(const MaskFacts& facts) const;

 private:
  void touch(Token token) { touched_[token / 2048] |= uint64_t{1} << token / 32 % 64; }
  void start_from(const std::shared_ptr<const Bits>& base) {
    if (!has_begun_) begin(base);
  }
  void begin(const std::shared_ptr<const Bits>& base);
  bool is_near(const Bits* base) const;

  uint32_t* words_;
  size_t count_;
  bool has_begun_ = false;
  std::shared_ptr<const Bits> base_;
  SmallVector<uint64_t, 128> touched_;  // A bit for each word that may differ from the base.
};

}  // namespace constrain
