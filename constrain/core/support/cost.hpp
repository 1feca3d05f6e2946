// What finishing a document takes, and what a token limit has left for it.
#pragma once

#include "support/basics.hpp"

namespace constrain {

// Under a limit, no branch is taken whose ending has more tokens than this.
constexpr int64_t kMostTokens = 1 << 20;

struct Cost {
  int64_t tokens = 0;   // Enough for the cheapest ending.
  int64_t reserve = 0;  // More, to let the model choose the values of that ending.

  Cost operator+(Cost other) const {
    return {plus(tokens, other.tokens), plus(reserve, other.reserve)};
  }
};

inline Cost greater_of(Cost left, Cost right) {
  return {std::max(left.tokens, right.tokens), std::max(left.reserve, right.reserve)};
}

struct Budget {
  static constexpr int64_t kWholeShare = 256;  // Fine enough, and a power of two divides quickly.

  int64_t tokens = kUnbounded;  // How many may follow the token that is being judged.
  int64_t share = 0;            // How much of a reserve is kept, up to `kWholeShare`.

  bool is_limited() const { return tokens != kUnbounded; }
  int64_t charge(Cost cost) const {
    return share == 0 ? cost.tokens : plus(cost.tokens, times(cost.reserve, share) / kWholeShare);
  }
  bool covers(Cost cost) const { return charge(cost) <= tokens; }
};

// Keeps the cheaper of two costs, and says whether that is within the budget.
inline bool keep_cheaper(Cost& least, Cost other, Budget budget) {
  if (budget.charge(other) < budget.charge(least)) least = other;
  return least.tokens < kUnbounded && budget.covers(least);
}

// No ending is within this budget, so asking for a cost gives that of the cheapest.
constexpr Budget kCheapest{-1, 0};

}  // namespace constrain
