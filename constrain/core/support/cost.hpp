// What finishing a document takes, and what a token limit has left for it.
#pragma once

#include "support/basics.hpp"

namespace constrain {

// Under a limit, no branch is taken whose ending has more tokens than this.
constexpr int64_t kMostTokens = 1 << 20;

// Enough tokens for an ending. A sum stops at `kUnbounded`.
struct Cost {
  int64_t tokens = 0;

  Cost operator+(Cost other) const { return {plus(tokens, other.tokens)}; }
};

inline Cost greater_of(Cost left, Cost right) { return {std::max(left.tokens, right.tokens)}; }

struct Budget {
  int64_t tokens = kUnbounded;  // How many may follow the token that is being judged.

  bool is_limited() const { return tokens != kUnbounded; }
  bool covers(Cost cost) const { return cost.tokens <= tokens; }
};

// Keeps the cheaper of two costs, and says whether that is within the budget.
inline bool keep_cheaper(Cost& least, Cost other, Budget budget) {
  if (other.tokens < least.tokens) least = other;
  return least.tokens < kUnbounded && budget.covers(least);
}

// The first of the choices that has the fewest `tokens(choice)`. A lone one is not counted.
template <typename Choices, typename Tokens>
const auto& cheapest(const Choices& choices, Tokens tokens) {
  size_t best = 0;
  int64_t least = kUnbounded;
  for (size_t index = 0; choices.size() > 1 && index < choices.size(); ++index) {
    if (const int64_t own = tokens(choices[index]); own < least) best = index, least = own;
  }
  return choices[best];
}

// No ending is within this budget, so asking for a cost gives that of the cheapest.
constexpr Budget kCheapest{-1};

}  // namespace constrain
