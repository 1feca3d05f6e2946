// Tokens that are kept from a value that rambles, for the values after it.
//
// Only text and containers can ramble. When one begins, some of the tokens that are spare at that
// moment are set aside. Only a token that makes this very value longer has to leave them untouched:
// one that stays within the text, or begins another member. So a value that takes little of what is
// spare never meets the reserve, and whatever follows a value is free to use it.
#pragma once

#include "matching/grammar.hpp"

namespace constrain {

class Reserve {
 public:
  // That of the next state, after which `tokens` may follow. It is null if nothing is kept.
  static std::shared_ptr<const Reserve> after(const std::shared_ptr<const Reserve>& before,
                                              const Machine& machine, const MachineState& state,
                                              const OpenValues& open, int64_t tokens);

  // The most that any token has to leave untouched.
  int64_t most() const;
  // As `Grammar::fill`.
  std::optional<FilledMask> fill(const Grammar& grammar, const MaskRequest& request,
                                 uint32_t* words, bool cached_only) const;

 private:
  struct Entry {
    OpenValue value;
    int64_t kept;
  };

  const Entry* find(const OpenValue& value) const;
  // The most that is kept from any value which has grown longer in the next state.
  int64_t kept_in(const OpenValues& next) const;

  SmallVector<Entry, 4> entries_;
};

}  // namespace constrain
